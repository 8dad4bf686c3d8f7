// How much memory reference cycles held until Python's collector ran.
#pragma once

#include "format/state/history.h"

namespace gpumemtrace {

// The blocks of one Python stack that the collector freed from one chain of references.
struct Cycle {
  SiteRef site;       // that of its first block
  std::string chain;  // empty when no tensor object was found
  Amount freed;
};

struct CycleTally {
  static constexpr size_t kMaxCycles = 64;  // beyond this, the smallest is forgotten

  void count(const SiteRef& site, uint64_t bytes, const std::string& chain);

  std::vector<Cycle> cycles;
};

}  // namespace gpumemtrace
