// Definitions as records. Each type is numbered from 1 in order of definition; 0 means none.
#pragma once

#include "format/codec/records.h"
#include "format/events/definitions.h"

namespace gpumemtrace {

std::string heap_record(HeapId id, const Heap& heap);
std::string module_record(ModuleId id, const ModuleName& module);
void write_context(ByteWriter& out, const Context& context);
std::string context_record(const Context& context);

class DefinitionWriter {
 public:
  explicit DefinitionWriter(RecordSink sink) : sink_(std::move(sink)) {}

  // Each writes whatever is new, and returns its number.
  SiteId define(const SiteRef& site);
  ContextId define(const ContextRef& context);
  TextId define_text(std::string_view text);
  // For a caller that keeps the number itself. It is written whether or not it is new.
  ContextId add_context(std::string_view record);
  void forget();

  // About how much memory a reader needs for what has been defined.
  size_t footprint() const { return footprint_; }

 private:
  using Numbers = HashMap<Digest, uint32_t>;

  uint32_t define(const StackRef& stack);
  uint32_t define(const CodeRef& code);
  template <typename Encode>
  uint32_t number_of(Digest digest, Numbers& numbers, Record type, Encode encode);

  RecordSink sink_;
  Numbers codes_, stacks_, sites_, contexts_, texts_;
  uint32_t contexts_written_ = 0;
  size_t footprint_ = 0;
};

class DefinitionReader {
 public:
  // Ignores other records.
  void read(Record type, std::string_view payload);
  void forget();
  const Definitions& definitions() const { return definitions_; }

  // About how much memory the definitions take, with the forgotten ones that were still in use then.
  size_t footprint() const { return footprint_; }

 private:
  std::vector<CodeRef> codes_{nullptr};
  std::vector<StackRef> stacks_{nullptr};
  Definitions definitions_;
  size_t footprint_ = 0;
};

}  // namespace gpumemtrace
