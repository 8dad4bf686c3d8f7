// converter/explorer: the page that `report --html` writes. The C++ here packs the data, and page/ has the
// page's own source. docs/explorer.md describes both.
#pragma once

#include "converter/remedies/verdict.h"

namespace gpumemtrace {

// What a page may hold of single blocks, over all its ranks. Beyond that it keeps what is nearest to each
// rank's peak or OOM.
struct PageLimits {
  uint64_t events = 12'000'000;
  uint64_t bytes = 26'000'000;  // as they are in the file
  size_t traces = 32;           // the others show only their steps' peaks, which takes no replay
};

// It reads the traces again, since their shares of the limits depend on which is in focus.
std::string explorer_page(const Report& report, const Verdict& verdict, const WindowRequest& request,
                          CallSites& sites, const PageLimits& limits);

}  // namespace gpumemtrace
