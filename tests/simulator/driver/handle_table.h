#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace cudasim {

// Objects behind opaque handles. A stale or foreign handle is detected without being dereferenced.
// The real driver's handles are heap addresses, so a destroyed object's handle is the next one given out.
template <typename Handle, typename Object>
class HandleTable {
 public:
  // Tables with different tags share no handle.
  explicit HandleTable(char tag) : base_(static_cast<uint64_t>(tag) << 32) {}

  Handle add(Object object) {
    if (vacant_.empty()) {
      vacant_.push_back(slots_.size());
      slots_.emplace_back();
    }
    const size_t slot = vacant_.back();
    vacant_.pop_back();
    slots_[slot] = std::make_unique<Object>(std::move(object));
    const uint64_t value = base_ + slot * kStride;
    return (Handle)value;  // Some handles are pointers and some integers.
  }

  // The pointer stays valid until the object is removed.
  Object* find(Handle handle) const {
    const uint64_t offset = (uint64_t)handle - base_;
    return offset % kStride == 0 && offset / kStride < slots_.size() ? slots_[offset / kStride].get()
                                                                     : nullptr;
  }

  bool remove(Handle handle) {
    if (!find(handle)) return false;
    vacate(((uint64_t)handle - base_) / kStride);
    return true;
  }

  template <typename Predicate>
  void remove_if(Predicate doomed) {
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slots_[slot] && doomed(*slots_[slot])) vacate(slot);
    }
  }

  template <typename Visitor>
  void for_each(Visitor visit) {
    for (const auto& object : slots_) {
      if (object) visit(*object);
    }
  }

 private:
  static constexpr uint64_t kStride = 16;

  void vacate(size_t slot) {
    slots_[slot].reset();
    vacant_.push_back(slot);
  }

  uint64_t base_;
  std::vector<std::unique_ptr<Object>> slots_;
  std::vector<size_t> vacant_;
};

}  // namespace cudasim
