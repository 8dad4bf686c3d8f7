// converter/symbols: turns the stacks of a site into functions, files and lines, from the binaries on this
// machine. It may include converter/output and format/.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "converter/symbols/pickled_words.h"
#include "converter/symbols/source_files.h"
#include "format/events/site.h"

namespace gpumemtrace {

// The native frame that Python's own frames take the place of.
constexpr std::string_view kInterpreterLoop = "_PyEval_EvalFrameDefault";

class NativeModule;
struct ResolvedOrigin;

// Its text is as the binary or the trace had it, which need not be UTF-8.
struct ResolvedFrame {
  std::string name;    // libfoo.so+0x1234 where no name is certain
  std::string file;    // the module's file name where no source file is known
  uint32_t line = 0;   // 0: unknown
  std::string module;  // the path of a native frame's binary
  bool python = false;
  bool is_node = false;  // it stands for the autograd node that was running

  // Of a Python frame. Each is empty where it is unknown.
  std::string class_name;
  std::string package;    // the installed one that holds the file
  std::string source;     // the line's text, to be shown; `--redact` leaves it empty
  std::string statement;  // the same for analyses alone, whose answers must not change with `--redact`
  Authorship authorship = Authorship::unstated;
  bool may_be_nested = false;  // in another function
  bool is_tiny = false;
  const ResolvedOrigin* origin = nullptr;

  auto operator<=>(const ResolvedFrame&) const = default;
};

inline ResolvedFrame variable_frame(std::string name) { return {std::move(name), kVariableFile}; }
inline ResolvedFrame cycle_frame(std::string chain) { return {std::move(chain), kCycleFile}; }

// Innermost first. The frames belong to the symbolizer, and equal frames have the same address.
using ResolvedStack = std::vector<const ResolvedFrame*>;

// What a line of generated code was compiled from.
struct ResolvedOrigin {
  CodeOrigin facts;
  ResolvedStack calls;
};

// One serves every trace and thread of a command, so that each binary is read once.
class Symbolizer {
 public:
  // Changes the environment, so it must be made before any thread. `own` stands in for GPUMEMTRACE_OWN, and
  // both go before what the trace says.
  explicit Symbolizer(const std::optional<std::string>& own = {});
  ~Symbolizer();

  // The native and Python stacks as one, with a frame for the autograd node that is running. A remark, such
  // as the reference cycle that held a block, takes that frame's place.
  ResolvedStack resolve(const Site& site, std::optional<ResolvedFrame> remark = {});
  ResolvedStack resolve(const Stack& stack);

 private:
  const ResolvedStack& frames_for(const Frame& frame);
  std::vector<ResolvedFrame> look_up(const Frame& frame);
  ResolvedFrame look_up_python(const Code& code, uint64_t offset);

  OwnCode own_;
  std::mutex mutex_;
  SourceFiles sources_;
  std::deque<ResolvedOrigin> origins_;
  std::map<Digest, std::unique_ptr<NativeModule>> modules_;
  std::map<std::pair<Digest, uint64_t>, ResolvedStack> by_offset_;
  std::set<ResolvedFrame> frames_;
};

}  // namespace gpumemtrace
