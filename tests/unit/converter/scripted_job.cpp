// A job that does what its arguments say, one action a word:
//
//   keep=BYTES    allocates        temporary=BYTES  allocates and frees     oom    fails to allocate
//   step[=N]      begins a step    region=NAME, end                         dump=NAME
//   wait          prints "waiting" and reads a line     kill  raises SIGKILL     exit=STATUS
#include <cuda_runtime_api.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "gpumemtrace.h"

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const std::string action = word.substr(0, word.find('='));
    const std::string value = action == word ? "" : word.substr(action.size() + 1);
    void* memory = nullptr;
    if (action == "keep" || action == "temporary") {
      if (cudaMalloc(&memory, std::stoull(value)) != cudaSuccess) std::abort();
      if (action == "temporary") cudaFree(memory);
    } else if (action == "oom") {
      if (cudaMalloc(&memory, size_t{1} << 40) == cudaSuccess) std::abort();
    } else if (action == "step") {
      gpumemtrace_step(value.empty() ? -1 : std::stoll(value));
    } else if (action == "region") {
      gpumemtrace_region_begin(value.c_str());
    } else if (action == "end") {
      gpumemtrace_region_end();
    } else if (action == "dump") {
      gpumemtrace_dump(value.c_str());
    } else if (action == "wait") {
      std::puts("waiting");
      std::fflush(stdout);
      std::getchar();
    } else if (action == "kill") {
      std::raise(SIGKILL);
    } else if (action == "exit") {
      return std::stoi(value);
    } else {
      std::abort();
    }
  }
}
