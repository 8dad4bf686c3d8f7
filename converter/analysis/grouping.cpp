#include "converter/analysis/grouping.h"

#include <algorithm>

namespace gpumemtrace {
namespace {

using GroupsByName = std::map<std::string, NamedGroup>;

std::vector<NamedGroup> largest_first(GroupsByName by_name) {
  std::vector<NamedGroup> groups;
  for (auto& [name, group] : by_name) groups.emplace_back(std::move(group)).name = name;
  std::ranges::stable_sort(groups, std::greater(),
                           [](const NamedGroup& group) { return group.amount.bytes; });
  return groups;
}

std::string known_name(const LiveBlock& block, GroupKey key) {
  switch (key) {
    case GroupKey::line:
      return block.call->line;
    case GroupKey::module:
      return block.label.module_text();
    case GroupKey::operator_name:
      return block.call->operator_name;
    case GroupKey::shape:
      return block.label.shape_text();
    case GroupKey::category:
      return category_name(block.category);
    case GroupKey::holder:
      return block.label.holder_path();
    case GroupKey::birth:
      break;
  }
  return block.birth_step == kSetUp ? "set-up" : "step " + std::to_string(block.birth_step);
}

std::string group_name(const LiveBlock& block, GroupKey key) {
  std::string name = known_name(block, key);
  return name.empty() ? std::string(kUnnamedGroup) : name;
}

}  // namespace

std::vector<NamedGroup> group_blocks(const std::vector<LiveBlock>& blocks, GroupKey key) {
  GroupsByName by_name;
  for (const LiveBlock& block : blocks) {
    if (block.is_pending) continue;
    NamedGroup& group = by_name[group_name(block, key)];
    group.amount.bytes += block.size;
    ++group.amount.blocks;
    group.categories[static_cast<size_t>(block.category)] += block.size;
  }
  return largest_first(std::move(by_name));
}

std::vector<NamedGroup> fold_groups(const std::vector<NamedGroup>& modules) {
  GroupsByName by_name;
  for (const NamedGroup& module : modules) {
    NamedGroup& group = by_name[fold_layers(module.name)];
    group.amount.bytes += module.amount.bytes;
    group.amount.blocks += module.amount.blocks;
    for (size_t i = 0; i < group.categories.size(); ++i) group.categories[i] += module.categories[i];
  }
  return largest_first(std::move(by_name));
}

}  // namespace gpumemtrace
