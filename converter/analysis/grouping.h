// A moment's live blocks, added up by something that they have in common.
#pragma once

#include "converter/analysis/moment.h"

namespace gpumemtrace {

enum class GroupKey : uint8_t { line, module, operator_name, shape, category, holder, birth };
constexpr std::array kGroupKeyNames = {"line", "module", "operator", "shape", "category", "holder", "birth"};
inline const char* group_key_name(GroupKey key) { return kGroupKeyNames[static_cast<size_t>(key)]; }

// Of the blocks for which the trace does not have the key.
constexpr std::string_view kUnnamedGroup = "(none)";

struct NamedGroup {
  std::string name;
  Amount amount;
  BytesByCategory categories{};
};

// It leaves out pending frees. Both put the largest first.
std::vector<NamedGroup> group_blocks(const std::vector<LiveBlock>& blocks, GroupKey key);
// Joins the groups of repeated layers.
std::vector<NamedGroup> fold_groups(const std::vector<NamedGroup>& modules);

}  // namespace gpumemtrace
