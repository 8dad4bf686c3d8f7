#pragma once

#include <cstdio>
#include <cstdlib>

// Ends the program, naming the call, unless it returns 0.
#define REQUIRE(call) require(static_cast<int>(call), #call)

inline void require(int result, const char* call) {
  if (result == 0) return;
  std::fprintf(stderr, "%s failed with error %d\n", call, result);
  std::exit(1);
}
