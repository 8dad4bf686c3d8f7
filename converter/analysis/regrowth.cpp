#include "converter/analysis/regrowth.h"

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
class RisingRequests {
 public:
  void add(const CallSite& caller, uint64_t size) {
    Regrowth& run = run_of(caller);
    if (!run.site || size < run.last_size) {
      run = {.site = &caller, .first_size = size};
    } else if (size > run.last_size) {
      ++run.times;
    }
    run.last_size = size;
  }

  Regrowth& run_of(const CallSite& site) {
    Regrowth*& known = by_site_[&site];
    if (!known) known = &runs[operation_of(site)];
    return *known;
  }

  std::map<Digest, Regrowth> runs;

 private:
  std::map<const CallSite*, Regrowth*> by_site_;
};

}  // namespace

std::optional<Regrowth> find_regrowth(const LifetimeTable& table, const Moment& moment, CallSites& sites) {
  RisingRequests requests;
  const size_t first = table.first_born_from(with_margins({moment.events, moment.events}).begin);
  for (size_t row = first, end = table.first_born_from(moment.events); row < end; ++row) {
    const BlockLifetime& block = table.blocks[row];
    if (block.in_nested_heap && block.device == moment.device && block.born >= table.events.begin)
      requests.add(sites.of(table.sites[block.site]), block.requested);
  }
  for (const LiveBlock& block : moment.blocks) {
    if (!block.in_nested_heap || block.is_pending) continue;
    Regrowth& run = requests.run_of(*block.call);
    run.bytes += block.size;
    // Sizes that rise while the first is kept are those of a model's layers.
    if (block.requested <= run.first_size) run.times = 0;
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
