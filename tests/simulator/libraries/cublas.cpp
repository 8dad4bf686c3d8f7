// The few cuBLAS calls whose outputs PyTorch reads. cuBLAS's headers are slow to compile, so types are
// spelled out.

namespace {

int placeholder = 0;

int answer(int* output, int value) {
  *output = value;
  return 0;
}

}  // namespace

extern "C" {

int cublasCreate_v2(void** handle) {
  *handle = &placeholder;
  return 0;
}

int cublasGetMathMode(void* /*handle*/, int* mode) { return answer(mode, 0); }
int cublasGetPointerMode_v2(void* /*handle*/, int* mode) { return answer(mode, 0); }

}  // extern "C"
