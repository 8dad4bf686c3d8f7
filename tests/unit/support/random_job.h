// A seeded, made-up job on two devices, which uses PyTorch's heaps and the driver's.
#pragma once

#include <random>

#include "tests/unit/support/trace_builder.h"

namespace gpumemtrace {

class RandomJob {
 public:
  RandomJob(const std::filesystem::path& folder, uint64_t seed) : trace_(folder), random_(seed) {}

  uint64_t below(uint64_t limit) { return random_() % limit; }
  TraceBuilder& trace() { return trace_; }

  void act() {
    const uint64_t page = below(kPages), address = kBase + page * kPage;
    const auto thread = static_cast<uint32_t>(1 + below(2));
    const auto device = static_cast<int16_t>(page / 8 % 2);
    const HeapId cuda = trace_.cuda(device), torch = trace_.torch(device);
    const Ledger& ledger = trace_.state().ledger;
    if (below(50) == 0) {
      trace_.step(trace_.state().step + 1);
    } else if (page >= kPages / 3 * 2) {
      const Allocation whole{.address = address, .size = kPage, .requested = kPage, .heap = cuda};
      add(ledger[cuda].block_at(address) ? EventBody(BlockFreed{address, cuda}) : BlockAllocated{whole},
          kPage, thread);
    } else if (!ledger[torch].segments.at(address)) {
      add(SegmentAdded{.address = address,
                       .size = kPage,
                       .heap = torch,
                       .expandable = page >= kPages / 3,
                       .for_small_blocks = true},
          kPage, thread);
    } else if (below(40) == 0) {
      for (uint64_t block = address; block < address + kPage; block += kBlock) {
        while (ledger[torch].block_at(block)) advance_block(torch, block, thread);
      }
      add(SegmentRemoved{address, kPage, torch}, kPage, thread);
    } else {
      advance_block(torch, address + below(kPage / kBlock) * kBlock, thread);
    }
  }

  // An event that contradicts the others.
  void talk_nonsense() {
    const auto sometimes_wild = [&](uint64_t value) { return below(10) == 0 ? random_() : value; };
    const uint64_t address = sometimes_wild(kBase + below(kPages * 8) * kBlock);
    const uint64_t size = sometimes_wild(below(20) * kBlock), rounded = sometimes_wild(size);
    const uint64_t stream = sometimes_wild(0), flags = sometimes_wild(0);
    const auto device = static_cast<int16_t>(below(3) - 1);
    const HeapId cuda = trace_.cuda(device), torch = trace_.torch(device);
    const TextId name = trace_.text("\xff");
    const bool first = (flags & 1) != 0, second = (flags & 2) != 0;
    const EventBody bodies[] = {
        BlockAllocated{{address, rounded, size, stream, {}, torch, Memory::linear, first, second}},
        FreeRequested{address, name, torch, first},
        BlockFreed{address, torch},
        SegmentAdded{address, size, stream, {}, torch, false, first},
        SegmentAdded{address, size, stream, {}, torch, true, first},
        SegmentRemoved{address, size, torch},
        SegmentAdded{address, size, stream, {}, cuda},
        RequestFailed{size, address, stream, {}, torch},
        BlockAllocated{{address, size, size, stream, {}, cuda, Memory::linear, first, second}},
        FreeRequested{address, name, cuda, first},
        BlockFreed{address, cuda},
        RequestFailed{size, address, stream, {}, cuda},
        DeviceSampled{rounded, address, size, static_cast<int16_t>(sometimes_wild(device))},
        RangeBegan{address, name},
        RangeEnded{address, name},
        RegionBegan{std::nullopt, name},
        RegionEnded(),
        UnknownEvent()};
    add(bodies[below(std::size(bodies))], size, 0);
  }

 private:
  static constexpr uint64_t kPage = 2 << 20;
  // A third each: PyTorch's segments, its mapped pages, and other libraries' memory.
  static constexpr uint64_t kPages = 48;
  static constexpr uint64_t kBlock = kPage / 8;
  static constexpr uint64_t kBase = uint64_t{0x7f} << 40;

  void advance_block(HeapId heap, uint64_t address, uint32_t thread) {
    if (const auto block = trace_.state().ledger[heap].block_at(address)) {
      add(block->free_pending ? EventBody(BlockFreed{address, heap})
                              : FreeRequested{.address = address, .heap = heap},
          block->requested, block->birth.thread);
      return;
    }
    const uint64_t requested = 1 + below(kBlock);
    add(BlockAllocated{{.address = address, .size = kBlock, .requested = requested, .heap = heap}}, requested,
        thread);
  }

  // The stack tells the size, so that a test can see whether a block kept its own.
  void add(const EventBody& body, uint64_t size, uint32_t thread) {
    SiteRef& site = sites_[size % std::size(sites_)];
    if (!site) {
      const auto code = make_code(
          {.python_minor = 11, .path = "caf\xe9.py", .name = std::to_string(size % std::size(sites_))});
      site = make_site({.python = make_stack({{code, 0, true}}), .node = "\xff"});
    }
    trace_.add(body, site, thread);
  }

  TraceBuilder trace_;
  std::mt19937_64 random_;
  SiteRef sites_[100];
};

}  // namespace gpumemtrace
