// Who made a CUDA allocation. The recorder keeps the frame that tells, whatever stacks were asked for.
#pragma once

#include <string>

#include "format/owner.h"

namespace gpumemtrace {

// "NCCL", "cuBLAS", "cuDNN", "PyTorch", else the calling library's or executable's file name, else "unknown".
inline std::string owner_of(const SiteRef& site) {
  return std::string((site && site->native ? find_owner(*site->native) : Owner()).name);
}

}  // namespace gpumemtrace
