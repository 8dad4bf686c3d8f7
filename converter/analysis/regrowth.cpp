#include "converter/analysis/regrowth.h"

#include <algorithm>

#include "format/output_layout.h"

namespace gpumemtrace {
namespace {

// Batches of random lengths rise this often in a row once in 5,040 tries.
constexpr uint64_t kLeastRises = 6;

// A stack and PyTorch's operator in it, since one line may both make a piece and append it.
Digest operation_of(const CallSite& site) {
  Digest operation = site.identity;
  for (const ResolvedFrame* frame : site.frames) {
    if (frame->name.starts_with("at::_ops::")) operation = digest_of(frame->name, operation.low);
  }
  return operation;
}

// For each operation, its latest run of requests that never shrank.
class RisingRequests : public ReplayVisitor {
 public:
  RisingRequests(int device, CallSites& sites) : device_(device), sites_(sites) {}

  void event(const Event& event, const SiteRef& site, const LiveState& /*state*/) override {
    if (event.kind != Kind::alloc || event.device != device_) return;
    const CallSite& caller = sites_.of(site);
    Regrowth& run = run_of(caller);
    if (!run.site || event.size < run.last_size) {
      run = {.site = &caller, .first_size = event.size};
    } else if (event.size > run.last_size) {
      ++run.times;
    }
    run.last_size = event.size;
  }

  Regrowth& run_of(const CallSite& site) {
    Regrowth*& known = by_site_[&site];
    if (!known) known = &runs[operation_of(site)];
    return *known;
  }

  std::map<Digest, Regrowth> runs;

 private:
  int device_;
  CallSites& sites_;
  std::map<const CallSite*, Regrowth*> by_site_;
};

}  // namespace

std::optional<Regrowth> find_regrowth(const Trace& trace, const Moment& moment, CallSites& sites) {
  RisingRequests requests(moment.device, sites);
  trace.replay({moment.events - std::min(moment.events, kRecentEvents), moment.events}, requests);
  for (const Holding& holding : moment.holdings) {
    if (!holding.is_tensor() || holding.is_pending()) continue;
    Regrowth& run = requests.run_of(*holding.site);
    run.bytes += holding.bytes();
    // Sizes that rise while the first is kept are those of a model's layers.
    if (holding.birth.event.size <= run.first_size) run.times = 0;
  }

  std::optional<Regrowth> largest;
  uint64_t total = 0;
  for (const auto& [operation, run] : requests.runs) {
    if (run.times < kLeastRises || run.bytes == 0) continue;
    total += run.bytes;
    if (!largest || run.bytes > largest->bytes) largest = run;
  }
  if (largest) largest->bytes = total;
  return largest;
}

}  // namespace gpumemtrace
