// Who took memory from CUDA, judged from the paths of the modules on the native stack. No binary is read.
#pragma once

#include <string>
#include <string_view>

#include "format/site.h"

namespace gpumemtrace {

// "NCCL", "cuBLAS", "cuDNN", "PyTorch", else the file name of the calling library or executable, else
// "unknown".
inline std::string owner_of(const SiteRef& site) {
  using Name = std::pair<std::string_view, std::string_view>;
  // These own whatever is allocated beneath them, as by a network plugin or another interposer.
  static constexpr Name kLibraries[] = {{"libnccl", "NCCL"}, {"libcublas", "cuBLAS"}, {"libcudnn", "cuDNN"}};
  static constexpr std::string_view kGoBetweens[] = {"libcuda.", "libcudart", "libcupti", "libffi"};

  if (!site || !site->native) return "unknown";
  std::string_view caller;
  for (const Frame& frame : site->native->frames) {
    if (!frame.code) continue;
    const std::string_view file = std::string_view(frame.code->path).substr(frame.code->path.rfind('/') + 1);
    for (const auto& [prefix, name] : kLibraries) {
      if (file.starts_with(prefix)) return std::string(name);
    }
    bool goes_between = false;
    for (const std::string_view prefix : kGoBetweens) goes_between |= file.starts_with(prefix);
    if (caller.empty() && !goes_between) caller = file;
  }
  if (caller.starts_with("libc10") || caller.starts_with("libtorch")) return "PyTorch";
  return caller.empty() ? "unknown" : std::string(caller);
}

}  // namespace gpumemtrace
