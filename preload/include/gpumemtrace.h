/* Steps, regions and dumps for gpumemtrace, from C or C++. Link nothing: each call does nothing when the
 * library is not preloaded. */
#ifndef GPUMEMTRACE_H
#define GPUMEMTRACE_H

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

/* Looked up by name: a weak reference would be bound to null when a non-PIE program is linked. Before glibc
 * 2.34, dlsym() needs -ldl, which the CUDA runtime needs too. */
#define GPUMEMTRACE_FORWARD_(name, parameters, arguments)                                       \
  void(*function) parameters;                          /* NOLINT(bugprone-macro-parentheses) */ \
  void* symbol = dlsym(/* RTLD_DEFAULT */ NULL, name); /* NOLINT(modernize-use-nullptr) */      \
  memcpy(&function, &symbol, sizeof symbol);                                                    \
  if (symbol)                                                                                   \
    function arguments; /* NOLINT(bugprone-macro-parentheses) */                                \
  else                                                                                          \
    dlerror()

/* Begins that step, or the next when the number is negative. The first call turns automatic counting off. */
static inline void gpumemtrace_step(int64_t number) {
  GPUMEMTRACE_FORWARD_("gpumemtrace_step", (int64_t), (number));
}

/* Regions nest on each thread. One that ends is dumped to the folder `name`, and its peak is logged. */
static inline void gpumemtrace_region_begin(const char* name) {
  GPUMEMTRACE_FORWARD_("gpumemtrace_region_begin", (const char*), (name));
}
static inline void gpumemtrace_region_end(void) {
  GPUMEMTRACE_FORWARD_("gpumemtrace_region_end", (void), ());
}

/* Dumps the latest events and every live block to the folder `name`. */
static inline void gpumemtrace_dump(const char* name) {
  GPUMEMTRACE_FORWARD_("gpumemtrace_dump", (const char*), (name));
}

#undef GPUMEMTRACE_FORWARD_
#endif
