// Sites, stacks and code as records. Each type is numbered from 1 in order of definition; 0 means none.
#pragma once

#include "format/records.h"
#include "format/site.h"

namespace gpumemtrace {

class DefinitionWriter {
 public:
  explicit DefinitionWriter(RecordSink sink) : sink_(std::move(sink)) {}

  // Writes the site and whichever of its parts are new, and returns its number.
  uint32_t define(const SiteRef& site);
  void forget();

  // About how much memory a reader needs for what has been defined.
  size_t footprint() const { return footprint_; }

 private:
  using Numbers = HashMap<Digest, uint32_t>;

  uint32_t define(const StackRef& stack);
  uint32_t define(const CodeRef& code);
  template <typename Ref, typename Encode>
  uint32_t number_of(const Ref& item, Numbers& numbers, Record type, Encode encode);

  RecordSink sink_;
  Numbers codes_, stacks_, sites_;
  size_t footprint_ = 0;
};

class DefinitionReader {
 public:
  // Ignores records that are not definitions.
  void read(Record type, std::string_view payload);
  const SiteRef& site(uint64_t number) const;
  void forget();

  // About how much memory the definitions take, with the forgotten ones that were still in use then.
  size_t footprint() const { return footprint_; }

 private:
  std::vector<CodeRef> codes_{nullptr};
  std::vector<StackRef> stacks_{nullptr};
  std::vector<SiteRef> sites_{nullptr};
  size_t footprint_ = 0;
};

}  // namespace gpumemtrace
