// The few cuBLASLt calls whose outputs PyTorch reads.
#include <cstddef>
#include <cstdint>

namespace {

// cublasLtMatmulHeuristicResult_t
struct HeuristicResult {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

int placeholder = 0;

int create(void** handle) {
  *handle = &placeholder;
  return 0;
}

}  // namespace

extern "C" {

int cublasLtCreate(void** handle) { return create(handle); }
int cublasLtMatmulDescCreate(void** description) { return create(description); }
int cublasLtMatmulPreferenceCreate(void** preference) { return create(preference); }
int cublasLtMatrixLayoutCreate(void** layout) { return create(layout); }

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*operation*/, void* /*a*/, void* /*b*/,
                                   void* /*c*/, void* /*d*/, void* /*preference*/, int /*requested*/,
                                   HeuristicResult* results, int* count) {
  results[0] = {};
  *count = 1;
  return 0;
}

}  // extern "C"
