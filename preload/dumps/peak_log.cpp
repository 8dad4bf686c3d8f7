#include "preload/dumps/peak_log.h"

#include "format/base/hints.h"
#include "preload/platform/log.h"
#include "preload/platform/process.h"

namespace gpumemtrace::dumps {
namespace {

std::string describe(const std::vector<ByMeasure<uint64_t>>& peaks) {
  std::string text;
  for (size_t device = 0; device < peaks.size(); ++device) {
    const auto& peak = peaks[device];
    const bool has_torch = peak[Measure::allocated] != 0 || peak[Measure::reserved] != 0;
    if (!has_torch && peak[Measure::device] == 0) continue;
    text += text.empty() ? "peak " : " and ";
    text += has_torch ? format_size(peak[Measure::allocated]) + " allocated, " +
                            format_size(peak[Measure::reserved]) + " reserved"
                      : format_size(peak[Measure::device]) + " from CUDA";
    text += " on device " + std::to_string(device);
  }
  return text.empty() ? "no GPU memory in use" : text;
}

}  // namespace

void log_peak(const Span& ended) {
  if (ended.is_step()) {
    say(Level::steps, "step " + std::to_string(ended.begin.step) + ": " + describe(ended.peaks));
  } else {
    say(Level::info, "region " + ended.region.value_or("") + ": " + describe(ended.peaks));
  }
}

std::string closing_line(const std::vector<DeviceUsage>& devices) {
  std::vector<ByMeasure<uint64_t>> peaks;
  for (const DeviceUsage& usage : devices) {
    auto& peak = peaks.emplace_back();
    for (const Measure measure : kMeasures) peak[measure] = usage.peak[measure].bytes;
  }
  return is_under_run() ? describe(peaks) : describe(peaks) + "; " + closing_hint(settings().dir);
}

}  // namespace gpumemtrace::dumps
