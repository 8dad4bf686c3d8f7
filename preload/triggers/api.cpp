// The functions that gpumemtrace.h and the Python package call.
#include "preload/hooks/export.h"
#include "preload/record/lifecycle.h"
#include "preload/record/shield.h"
#include "preload/triggers/dump_names.h"
#include "preload/triggers/timeline.h"

using namespace gpumemtrace;
using triggers::Timeline;

namespace {

template <typename Call>
void on_timeline(Call call) {
  shielded([&] {
    check_rank();
    call(Timeline::instance());
  });
}

std::string_view text(const char* name) { return name ? name : ""; }

}  // namespace

extern "C" {

GPUMEMTRACE_EXPORT void gpumemtrace_step(int64_t number) {
  on_timeline(
      [&](Timeline& timeline) { timeline.explicit_step(number < 0 ? std::nullopt : std::optional(number)); });
}

GPUMEMTRACE_EXPORT void gpumemtrace_region_begin(const char* name) {
  on_timeline([&](Timeline& timeline) { timeline.begin_region(text(name)); });
}

GPUMEMTRACE_EXPORT void gpumemtrace_region_end() {
  on_timeline([](Timeline& timeline) { timeline.end_region(); });
}

GPUMEMTRACE_EXPORT void gpumemtrace_dump(const char* name) {
  on_timeline([&](Timeline& timeline) {
    timeline.dump_now(DumpReason::call, triggers::folder_for_name(text(name)));
  });
}
}
