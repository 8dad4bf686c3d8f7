#include "format/state/cycle_tally.h"

#include <algorithm>

namespace gpumemtrace {

void CycleTally::count(const SiteRef& site, uint64_t bytes, const std::string& chain) {
  // Native frames change as the interpreter specialises its code.
  const auto line_of = [](const SiteRef& one) { return one && one->python ? one->python->digest : Digest(); };
  auto cycle = std::find_if(cycles.begin(), cycles.end(), [&](const Cycle& known) {
    return known.chain == chain && line_of(known.site) == line_of(site);
  });
  if (cycle == cycles.end()) {
    if (cycles.size() >= kMaxCycles) {
      cycles.erase(std::min_element(cycles.begin(), cycles.end(),
                                    [](auto& a, auto& b) { return a.freed.bytes < b.freed.bytes; }));
    }
    cycle = cycles.insert(cycles.end(), {site, chain, {}});
  }
  cycle->freed.bytes += bytes;
  ++cycle->freed.blocks;
}

}  // namespace gpumemtrace
