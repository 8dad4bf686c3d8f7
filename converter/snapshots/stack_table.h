// A snapshot's texts and stacks, each stored once, and the sites that they make.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "converter/snapshots/label_reader.h"
#include "format/events/event.h"
#include "format/events/site.h"

namespace gpumemtrace {

// Number 0 is the empty text.
class TextTable {
 public:
  TextTable() { number_of({}); }

  uint32_t number_of(std::string_view text);
  const std::string& operator[](uint32_t number) const { return texts_[number]; }

 private:
  std::deque<std::string> texts_;
  HashMap<Digest, uint32_t> numbers_;
};

// Number 0 is no frame, and the empty stack.
class StackTable {
 public:
  struct Meaning {
    bool is_in_model = false;  // within a call of a torch.nn.Module
    bool is_in_backward = false;
    uint64_t python_calls =
        0;  // a digest of those frames alone, since the interpreter varies the native ones
    // In our own pickles, of memory that came straight from CUDA.
    std::string owner;
    Memory memory = Memory::linear;
  };

  uint32_t frame_number(std::string_view name, std::string_view file, uint32_t line);
  // From a line of a traceback: File "train.py", line 3, in main.
  uint32_t frame_number(std::string_view traceback_line);
  uint32_t stack_number(std::vector<uint32_t> frames);
  // A stack that says only which autograd node was running.
  uint32_t stack_of_node(std::string_view node);

  const Meaning& meaning(uint32_t stack) const { return stacks_[stack].meaning; }
  PickledLabel label(uint32_t stack) const;
  bool has_native_frames() const { return has_native_frames_; }
  // The frames of `stack` are innermost first, and those of `forward` outermost first. Null without any.
  SiteRef site(uint32_t stack, uint32_t forward) const;

 private:
  struct Place {
    CodeRef code;
    uint32_t line = 0;
  };
  struct Entry {
    std::vector<uint32_t> frames;
    Meaning meaning;
  };

  std::vector<Place> places_{1};
  std::deque<Entry> stacks_{1};
  HashMap<Digest, CodeRef> codes_;
  HashMap<Digest, uint32_t> place_numbers_, stack_numbers_;
  bool has_native_frames_ = false;
};

}  // namespace gpumemtrace
