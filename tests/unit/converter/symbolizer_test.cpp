#include "converter/symbols/symbolizer.h"

#include <gtest/gtest.h>
#include <link.h>

#include <filesystem>

// Stand-ins, which the symbolizer finds in this very program.
extern "C" int _PyEval_EvalFrameDefault() { return 1; }
extern "C" int f() { return 2; }

namespace gpumemtrace {
namespace {

Frame native_frame(int (*function)()) {
  const std::string path = std::filesystem::read_symlink("/proc/self/exe");
  const uint64_t address = reinterpret_cast<uint64_t>(function) - _r_debug.r_map->l_addr;
  return {make_code({.path = path, .identity = file_identity(path)}), address + 1};
}

Frame python_frame(const char* name, bool entry) {
  return {make_code({.python_minor = 12, .path = "train.py", .name = name}), 0, entry};
}

std::string merged(const std::vector<Frame>& native, const std::vector<Frame>& python) {
  Symbolizer symbolizer;
  std::string names;
  for (const ResolvedFrame* frame : symbolizer.resolve(Site{make_stack(native), make_stack(python)})) {
    names += (frame->python ? "py:" : "") + frame->name + " ";
  }
  return names;
}

TEST(Symbolizer, EachInterpreterCallGivesWayToItsGroupOfPythonFrames) {
  const Frame loop = native_frame(_PyEval_EvalFrameDefault), other = native_frame(f);
  const std::vector python{python_frame("a", false), python_frame("b", true), python_frame("c", true)};
  EXPECT_EQ(merged({other, loop, other, loop, other}, python), "f py:a py:b f py:c f ");
  EXPECT_EQ(merged({loop, other}, python), "py:a py:b f py:c ");
  EXPECT_EQ(merged({}, python), "py:a py:b py:c ");
  EXPECT_EQ(merged({loop, loop}, {python_frame("a", false)}), "py:a _PyEval_EvalFrameDefault ");
}

TEST(Symbolizer, WhatCannotBeVouchedForIsAnOffset) {
  Code unidentified = *native_frame(f).code;
  unidentified.identity.clear();
  const Frame frames[] = {{make_code(unidentified), native_frame(f).offset},
                          {make_code({.path = "/no/such/libgone.so", .identity = "id"}), 0x1234},
                          {nullptr, 0xabc}};
  EXPECT_TRUE(merged({frames[0]}, {}).starts_with("converter_test+0x"));
  EXPECT_EQ(merged({frames[1], frames[2]}, {}), "libgone.so+0x1234 0xabc ");
}

}  // namespace
}  // namespace gpumemtrace
