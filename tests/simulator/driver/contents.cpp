#include "driver/contents.h"

#include <algorithm>
#include <vector>

#include "driver/memory.h"

namespace cudasim {
namespace {

constexpr size_t kMaxRememberedBytes = 64 << 10;
constexpr size_t kMaxRememberedWrites = 64;

struct Write {
  CUdeviceptr address;
  size_t bytes;
  std::vector<char> data;  // Empty for zeros.
};

auto& writes = *new std::vector<Write>;  // Oldest first.

char* host(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

void read(char* to, CUdeviceptr from, size_t bytes) {
  if (!is_device_address(from)) {
    std::memmove(to, host(from), bytes);
    return;
  }
  std::memset(to, 0, bytes);
  for (const Write& write : writes) {
    const CUdeviceptr begin = std::max(from, write.address);
    const CUdeviceptr end = std::min(from + bytes, write.address + write.bytes);
    if (begin >= end) continue;
    if (write.data.empty()) {
      std::memset(to + (begin - from), 0, end - begin);
    } else {
      std::memcpy(to + (begin - from), write.data.data() + (begin - write.address), end - begin);
    }
  }
}

std::vector<char> buffer_if_small(size_t bytes, unsigned char value = 0) {
  return std::vector<char>(bytes <= kMaxRememberedBytes ? bytes : 0, static_cast<char>(value));
}

void remember(Write write) {
  if (writes.size() == kMaxRememberedWrites) writes.erase(writes.begin());
  writes.push_back(std::move(write));
}

}  // namespace

void copy_contents(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  if (!is_device_address(to)) return read(host(to), from, bytes);
  std::vector<char> data = buffer_if_small(bytes);
  if (!data.empty()) read(data.data(), from, bytes);
  remember({to, bytes, std::move(data)});
}

void fill_contents(CUdeviceptr to, unsigned char value, size_t bytes) {
  if (is_device_address(to)) return remember({to, bytes, buffer_if_small(bytes, value)});
  std::memset(host(to), value, bytes);
}

void forget_contents() { writes.clear(); }

}  // namespace cudasim
