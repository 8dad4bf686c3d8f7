#include "format/definitions.h"

namespace gpumemtrace {
namespace {

// The object, its reference count and its places in the writer's and the reader's tables.
constexpr size_t kBytesPerDefinition = 192;

template <typename Ref>
const Ref& defined(const std::vector<Ref>& table, uint64_t number) {
  if (number >= table.size()) throw FormatError("a record names a definition that does not precede it");
  return table[number];
}

size_t content_bytes(const Code& code) {
  return code.path.size() + code.name.size() + code.identity.size() + code.line_table.size();
}
size_t content_bytes(const Stack& stack) { return stack.frames.size() * sizeof(Frame); }
size_t content_bytes(const Site& site) { return site.label.size(); }

template <typename Ref>
size_t footprint_of(const Ref& item) {
  return kBytesPerDefinition + (item ? content_bytes(*item) : 0);
}

// Returns the footprint of what that frees.
template <typename Ref>
size_t empty_table(std::vector<Ref>& table) {
  size_t freed = 0;
  for (; table.size() > 1; table.pop_back()) {
    if (table.back().use_count() <= 1) freed += footprint_of(table.back());
  }
  return freed;
}

}  // namespace

template <typename Ref, typename Encode>
uint32_t DefinitionWriter::number_of(const Ref& item, Numbers& numbers, Record type, Encode encode) {
  if (!item) return 0;
  if (const auto known = numbers.find(item->digest); known != numbers.end()) return known->second;
  ByteWriter out;
  encode(out);
  const auto number = static_cast<uint32_t>(numbers.size() + 1);
  numbers.emplace(item->digest, number);
  sink_(type, out.bytes());
  footprint_ += kBytesPerDefinition + out.bytes().size();
  return number;
}

uint32_t DefinitionWriter::define(const CodeRef& code) {
  return number_of(code, codes_, Record::code, [&](ByteWriter& out) {
    out.number(code->python_minor).text(code->path).text(code->name).text(code->identity);
    out.number(code->first_line).text(code->line_table);
  });
}

uint32_t DefinitionWriter::define(const StackRef& stack) {
  return number_of(stack, stacks_, Record::stack, [&](ByteWriter& out) {
    out.number(stack->frames.size());
    for (const Frame& frame : stack->frames) {
      out.number(uint64_t{define(frame.code)} << 1 | frame.entry).number(frame.offset);
    }
    footprint_ += stack->frames.size() * sizeof(Frame);
  });
}

uint32_t DefinitionWriter::define(const SiteRef& site) {
  return number_of(site, sites_, Record::site, [&](ByteWriter& out) {
    out.number(define(site->native)).number(define(site->python)).number(define(site->forward));
    out.text(site->label);
  });
}

void DefinitionWriter::forget() {
  codes_.clear();
  stacks_.clear();
  sites_.clear();
  footprint_ = 0;
}

void DefinitionReader::read(Record type, std::string_view payload) {
  ByteReader in(payload);
  if (type == Record::code) {
    Code code;
    code.python_minor = in.number();
    code.path = in.text();
    code.name = in.text();
    code.identity = in.text();
    code.first_line = in.number();
    code.line_table = in.text();
    footprint_ += footprint_of(codes_.emplace_back(make_code(std::move(code))));
  } else if (type == Record::stack) {
    std::vector<Frame> frames(in.count(kMaxFrames));
    for (Frame& frame : frames) {
      const uint64_t code_and_entry = in.number();
      frame = {defined(codes_, code_and_entry >> 1), in.number(), (code_and_entry & 1) != 0};
    }
    footprint_ += footprint_of(stacks_.emplace_back(make_stack(std::move(frames))));
  } else if (type == Record::site) {
    Site site;
    site.native = defined(stacks_, in.number());
    site.python = defined(stacks_, in.number());
    site.forward = defined(stacks_, in.number());
    site.label = in.text();
    footprint_ += footprint_of(sites_.emplace_back(make_site(std::move(site))));
  }
}

void DefinitionReader::forget() {
  // In this order, because each holds on to the next.
  footprint_ -= empty_table(sites_);
  footprint_ -= empty_table(stacks_);
  footprint_ -= empty_table(codes_);
}

const SiteRef& DefinitionReader::site(uint64_t number) const { return defined(sites_, number); }

}  // namespace gpumemtrace
