#include "converter/remedies/holder_names.h"

#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/lines.h"

namespace gpumemtrace {

std::string quoted_holder(std::string_view path) {
  const size_t end = std::min({path.find(" in "), path.find(", "), path.size()});
  return fmt::format("`{}`{}", path.substr(0, end), path.substr(end));
}

std::string holder_name(const KnownBlocks& blocks) {
  std::map<std::string_view, uint64_t> bytes;
  for (const KnownBlock* block : blocks) {
    // PyTorch's own variables mean nothing to a user.
    if (block->holder && !block->holder->path.ends_with("_call_impl()"))
      bytes[block->holder->path] += block->size;
  }
  if (bytes.empty()) return "the tensors from " + largest_of(blocks)->site->line;
  return quoted_holder(std::ranges::max_element(bytes, {}, [](auto& one) { return one.second; })->first);
}

std::string holder_names(const KnownBlocks& blocks) {
  std::string first = holder_name(blocks);
  KnownBlocks rest = blocks;
  std::erase_if(rest,
                [&](auto* block) { return !block->holder || quoted_holder(block->holder->path) == first; });
  if (3 * bytes_of(rest) < bytes_of(blocks) || rest.size() == blocks.size()) return first;
  return first + " and " + holder_name(rest);
}

std::string holder_root(const KnownBlock& block) {
  if (!block.holder) return "";
  const std::string& path = block.holder->path;
  const size_t place = std::min(path.find(" in "), path.size());
  size_t end = place;
  for (const char* part : {"[", kGraphInHolder, ".parameters()", ".buffers()"})
    end = std::min(end, path.find(part));
  std::string root = path.substr(0, end);
  // An optimizer's tables are not what a user deletes.
  for (const std::string_view table : {".state", ".param_groups"}) {
    if (root.ends_with(table) && block->is_model_state()) root.resize(root.size() - table.size());
  }
  return root + path.substr(place);
}

std::string graph_owner(const KnownBlock& block) {
  if (!block.holder || block.holder->path.ends_with("_call_impl()")) return "";
  const std::string& path = block.holder->path;
  const size_t place = std::min(path.find(" in "), path.size());
  std::string owner = path.substr(0, std::min(place, path.find(kGraphInHolder)));
  while (owner.ends_with("[*]")) owner.resize(owner.size() - 3);
  return quoted_holder(owner + path.substr(place));
}

std::string call_of_model(const CallSite& site) {
  const ResolvedStack callers = frames_outside_modules(site);
  const auto own = std::ranges::find_if(callers, [](auto* frame) { return frame->package.empty(); });
  return own == callers.end() ? site.line : frame_name(**own);
}

}  // namespace gpumemtrace
