// Lets another thread do the writing, which takes the kernel a fifth of a conversion's time.
#pragma once

#include <future>
#include <string>

#include "converter/pickle/pickle_writer.h"

namespace gpumemtrace {

// What the sink throws comes out of a later call.
class WriteBehind {
 public:
  explicit WriteBehind(PickleWriter::Sink sink) : sink_(std::move(sink)) {}

  void write(std::string_view bytes) {
    filling_.append(bytes);
    if (filling_.size() < kLeastBytes) return;
    wait();
    filling_.swap(handed_over_);
    filling_.clear();
    writing_ = std::async(std::launch::async | std::launch::deferred, [this] { sink_(handed_over_); });
  }

  void finish() {
    wait();
    sink_(filling_);
  }

 private:
  static constexpr size_t kLeastBytes = 1 << 20;

  void wait() {
    if (writing_.valid()) writing_.get();
  }

  PickleWriter::Sink sink_;
  std::string filling_, handed_over_;
  std::future<void> writing_;  // last, so that it is waited for before the rest goes
};

}  // namespace gpumemtrace
