#include "format/codec/definition_records.h"

#include "format/codec/censor.h"

namespace gpumemtrace {
namespace {

// The object, its reference count and its places in the writer's and the reader's tables.
constexpr size_t kBytesPerDefinition = 192;

size_t content_bytes(const Code& code) {
  size_t bytes = code.path.size() + code.name.size() + code.identity.size() + code.line_table.size() +
                 code.qualified_name.size();
  if (!code.origin) return bytes;
  for (const auto text : kCodeOriginTexts) bytes += sizeof(std::string) + (*code.origin.*text).size();
  return bytes;
}
size_t content_bytes(const Stack& stack) { return stack.frames.size() * sizeof(Frame); }
size_t content_bytes(const Site& site) { return site.node.size(); }
size_t content_bytes(const Context& context) {
  return context.name.size() + context.metadata.size() + context.compile_context.size() +
         context.dtype.size() + (context.shape ? context.shape->size() * sizeof(uint64_t) : 0);
}

template <typename Ref>
size_t footprint_of(const Ref& item) {
  return kBytesPerDefinition + (item ? content_bytes(*item) : 0);
}
size_t footprint_of(const std::string& text) { return kBytesPerDefinition + text.size(); }

template <typename Ref>
bool outlives_table(const Ref& item) {
  return item.use_count() > 1;
}
bool outlives_table(const std::string& /*text*/) { return false; }

// Returns the footprint of what that frees.
template <typename Item>
size_t empty_table(std::vector<Item>& table) {
  size_t freed = 0;
  for (; table.size() > 1; table.pop_back()) {
    if (!outlives_table(table.back())) freed += footprint_of(table.back());
  }
  return freed;
}

ContextRef read_context(ByteReader& in) {
  Context context;
  for (std::string* text : {&context.name, &context.dtype, &context.metadata, &context.compile_context})
    *text = in.text();
  context.module = static_cast<ModuleId>(in.number());
  if (in.number() != 0) {
    for (uint64_t& length : context.shape.emplace(in.count(kMaxDimensions))) length = in.number();
  }
  return make_context(std::move(context));
}

std::shared_ptr<const CodeOrigin> read_origin(ByteReader& in, const std::vector<StackRef>& stacks) {
  CodeOrigin origin{.calls = defined(stacks, in.number())};
  // A chain of origins would take a recursion of any depth to destroy.
  if (code_origin({.python = origin.calls})) throw FormatError("generated code comes from generated code");
  origin.is_in_running_module = in.number() != 0;
  for (const auto text : kCodeOriginTexts) origin.*text = in.text().substr(0, kMaxTextBytes);
  if (censor_in_force) censor_in_force->edit(origin);
  return std::make_shared<const CodeOrigin>(std::move(origin));
}

}  // namespace

std::string heap_record(HeapId id, const Heap& heap) {
  ByteWriter out;
  out.number(static_cast<uint16_t>(id)).text(heap.name).signed_number(heap.device);
  return out.number(static_cast<uint16_t>(heap.parent)).take();
}

std::string module_record(ModuleId id, const ModuleName& module) {
  return ByteWriter().number(static_cast<uint32_t>(id)).text(module.path).text(module.type).take();
}

void write_context(ByteWriter& out, const Context& context) {
  out.text(context.name).text(context.dtype).text(context.metadata).text(context.compile_context);
  out.number(static_cast<uint32_t>(context.module)).number(context.shape.has_value());
  if (context.shape) {
    out.number(context.shape->size());
    for (const uint64_t length : *context.shape) out.number(length);
  }
}

std::string context_record(const Context& context) {
  ByteWriter out;
  write_context(out, context);
  return out.take();
}

template <typename Encode>
uint32_t DefinitionWriter::number_of(Digest digest, Numbers& numbers, Record type, Encode encode) {
  if (const auto known = numbers.find(digest); known != numbers.end()) return known->second;
  const std::string payload = encode();
  const auto number = static_cast<uint32_t>(numbers.size() + 1);
  numbers.emplace(digest, number);
  sink_(type, payload);
  footprint_ += kBytesPerDefinition + payload.size();
  return number;
}

uint32_t DefinitionWriter::define(const CodeRef& code) {
  if (!code) return 0;
  return number_of(code->digest, codes_, Record::code, [&] {
    ByteWriter out;
    out.number(code->python_minor).text(code->path).text(code->name).text(code->identity);
    out.number(code->first_line).text(code->line_table).text(code->qualified_name);
    out.number(static_cast<uint8_t>(code->authorship)).number(code->origin != nullptr);
    if (const CodeOrigin* origin = code->origin.get()) {
      out.number(define(origin->calls)).number(origin->is_in_running_module);
      for (const auto text : kCodeOriginTexts) out.text(origin->*text);
    }
    return out.take();
  });
}

uint32_t DefinitionWriter::define(const StackRef& stack) {
  if (!stack) return 0;
  return number_of(stack->digest, stacks_, Record::stack, [&] {
    ByteWriter out;
    out.number(stack->frames.size());
    for (const Frame& frame : stack->frames) {
      out.number(uint64_t{define(frame.code)} << 1 | frame.entry).number(frame.offset);
    }
    footprint_ += stack->frames.size() * sizeof(Frame);
    return out.take();
  });
}

SiteId DefinitionWriter::define(const SiteRef& site) {
  if (!site) return SiteId::none;
  return SiteId{number_of(site->digest, sites_, Record::site, [&] {
    ByteWriter out;
    out.number(define(site->native)).number(define(site->python)).number(define(site->forward));
    return out.text(site->node).take();
  })};
}

ContextId DefinitionWriter::define(const ContextRef& context) {
  if (!context) return ContextId::none;
  if (const auto known = contexts_.find(context->digest); known != contexts_.end())
    return ContextId{known->second};
  const ContextId added = add_context(context_record(*context));
  contexts_.emplace(context->digest, contexts_written_);
  return added;
}

ContextId DefinitionWriter::add_context(std::string_view record) {
  sink_(Record::context, record);
  footprint_ += kBytesPerDefinition + record.size();
  return ContextId{++contexts_written_};
}

TextId DefinitionWriter::define_text(std::string_view text) {
  if (text.empty()) return TextId::none;
  text = text.substr(0, kMaxTextBytes);
  return TextId{
      number_of(digest_of(text), texts_, Record::text, [&] { return ByteWriter().text(text).take(); })};
}

void DefinitionWriter::forget() {
  for (Numbers* numbers : {&codes_, &stacks_, &sites_, &contexts_, &texts_}) numbers->clear();
  contexts_written_ = 0;
  footprint_ = 0;
}

void DefinitionReader::read(Record type, std::string_view payload) {
  ByteReader in(payload);
  const auto add = [&](auto& table, auto item) {
    footprint_ += footprint_of(table.emplace_back(std::move(item)));
  };
  if (type == Record::code) {
    Code code;
    code.python_minor = in.number();
    code.path = in.text();
    code.name = in.text();
    code.identity = in.text();
    code.first_line = in.number();
    code.line_table = in.text();
    if (!in.done()) code.qualified_name = in.text();
    if (!in.done()) code.authorship = static_cast<Authorship>(in.number());
    if (!in.done() && in.number() != 0) code.origin = read_origin(in, stacks_);
    add(codes_, make_code(std::move(code)));
  } else if (type == Record::stack) {
    std::vector<Frame> frames(in.count(kMaxFrames));
    for (Frame& frame : frames) {
      const uint64_t code_and_entry = in.number();
      frame = {defined(codes_, code_and_entry >> 1), in.number(), (code_and_entry & 1) != 0};
    }
    add(stacks_, make_stack(std::move(frames)));
  } else if (type == Record::site) {
    Site site;
    site.native = defined(stacks_, in.number());
    site.python = defined(stacks_, in.number());
    site.forward = defined(stacks_, in.number());
    site.node = in.text();
    add(definitions_.sites, make_site(std::move(site)));
  } else if (type == Record::context) {
    add(definitions_.contexts, read_context(in));
  } else if (type == Record::text) {
    add(definitions_.texts, censored(in.text().substr(0, kMaxTextBytes)));
  }
}

void DefinitionReader::forget() {
  footprint_ -= empty_table(definitions_.contexts) + empty_table(definitions_.texts);
  // In this order, because each holds on to the next.
  footprint_ -= empty_table(definitions_.sites);
  footprint_ -= empty_table(stacks_);
  footprint_ -= empty_table(codes_);
}

}  // namespace gpumemtrace
