#include "converter/symbols/python_lines.h"

#include <gtest/gtest.h>

#include <random>

namespace gpumemtrace {
namespace {

// What each interpreter gave for one function at line 10, with a loop, a handler, a call over three lines, a
// jump of 300 lines and a very long line: co_linetable.hex(), and co_lines() as (end offset, line or 0).
struct Sample {
  uint32_t python_minor;
  std::string hex;
  std::vector<std::pair<uint64_t, uint32_t>> lines;
};
const Sample kSamples[] = {
    {10,
     "080102010201020108ff0e030c01088002ff007f007f0a300401",
     {{8, 11},
      {10, 12},
      {12, 13},
      {14, 14},
      {22, 13},
      {36, 16},
      {48, 17},
      {56, 0},
      {58, 16},
      {68, 318},
      {72, 319}}},
    {11,
     "8000d81015f0007304056602f00073040566028804f002050915dd0c0dd81014f103020d0ef400020d0ef000020d0ef0"
     "00020d0ef8f506001018f000010915f000010915f000010915d80c148848884888488848f8f8f8f8f003010915f8f8f8"
     "f55c0900090af0000061026502f10000096602f40000096602f00000096602f00000096602d80b0c8831",
     {{2, 10},
      {10, 11},
      {12, 12},
      {24, 13},
      {26, 14},
      {44, 13},
      {46, 0},
      {64, 16},
      {74, 17},
      {82, 0},
      {84, 16},
      {90, 0},
      {122, 318},
      {126, 319}}},
    {12,
     "8000db10158804f002050915dc0c0dd81014f403020d0ef4620900090af0000061026502f50000096602f06709001116"
     "f06809000c0df8f45f09001018f200010915dc0c14fbf003010915fa",
     {{2, 10},
      {12, 11},
      {14, 12},
      {24, 13},
      {26, 14},
      {36, 13},
      {60, 318},
      {62, 11},
      {64, 319},
      {66, 0},
      {82, 16},
      {92, 17},
      {100, 0},
      {102, 16},
      {108, 0}}},
    {13,
     "8000db10158804f002050915dc0c0dd81014f403020d0ef4620900090af0000061026502f60000096602f16709001116"
     "f06809000c0df8f45f09001018f300010915dd0c14fbf003010915fa",
     {{2, 10},
      {12, 11},
      {14, 12},
      {24, 13},
      {26, 14},
      {36, 13},
      {62, 318},
      {66, 11},
      {68, 319},
      {70, 0},
      {88, 16},
      {100, 17},
      {108, 0},
      {110, 16},
      {116, 0}}},
    {14,
     "8000db10158804f002050915dc0c0dd81014f403020d0ef4620900090af0000061026502f60000096602f16709001116"
     "f16809000c0df8f45f09001018f400010915dd0c14fbf003010915fa",
     {{2, 10},
      {12, 11},
      {14, 12},
      {24, 13},
      {26, 14},
      {36, 13},
      {62, 318},
      {66, 11},
      {70, 319},
      {72, 0},
      {92, 16},
      {104, 17},
      {112, 0},
      {114, 16},
      {120, 0}}},
};

TEST(PythonLines, AgreeWithEachInterpreter) {
  for (const Sample& sample : kSamples) {
    Code code{.python_minor = sample.python_minor, .first_line = 10};
    for (size_t i = 0; i < sample.hex.size(); i += 2) {
      code.line_table += static_cast<char>(std::stoi(sample.hex.substr(i, 2), nullptr, 16));
    }
    uint64_t offset = 0;
    for (const auto& [end, line] : sample.lines) {
      for (; offset < end; offset += 2) {
        EXPECT_EQ(python_line(code, offset), line) << "3." << sample.python_minor << " at " << offset;
      }
    }
    EXPECT_EQ(python_line(code, offset), 0);
  }
}

TEST(PythonLines, GarbageGivesALineThatAPickleCanHold) {
  std::mt19937 random(1);
  for (uint32_t round = 0; round < 5000; ++round) {
    Code code{.python_minor = 10 + round % 2, .first_line = static_cast<uint32_t>(random())};
    for (size_t left = random() % 40; left > 0; --left) code.line_table += static_cast<char>(random());
    EXPECT_LE(python_line(code, random() % 200), INT32_MAX);
  }
}

}  // namespace
}  // namespace gpumemtrace
