#include "converter/views/group_table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "format/base/values.h"

namespace gpumemtrace {
namespace {

constexpr size_t kMaxCategoriesOfGroup = 3;
constexpr size_t kMaxNameColumn = 88;

// "activations", or "optimizer state 8.00 GiB, parameters 4.00 GiB".
std::string contents_of(const NamedGroup& group) {
  std::vector<std::pair<uint64_t, const char*>> parts;
  for (size_t i = 0; i < group.categories.size(); ++i) {
    if (group.categories[i] != 0) parts.emplace_back(group.categories[i], kCategoryNames[i]);
  }
  if (parts.size() == 1) return parts.front().second;
  std::ranges::stable_sort(parts, std::greater(), [](const auto& part) { return part.first; });
  std::vector<std::string> texts;
  for (const auto& [bytes, name] : parts) {
    if (texts.size() > kMaxCategoriesOfGroup) break;
    texts.push_back(texts.size() == kMaxCategoriesOfGroup ? "..."
                                                          : fmt::format("{} {}", name, format_size(bytes)));
  }
  return fmt::format("{}", fmt::join(texts, ", "));
}

Amount sum_of(std::span<const NamedGroup> groups) {
  Amount sum;
  for (const NamedGroup& group : groups)
    sum = {sum.bytes + group.amount.bytes, sum.blocks + group.amount.blocks};
  return sum;
}

}  // namespace

void write_groups(TextLines& out, std::span<const NamedGroup> groups, GroupKey key, size_t count) {
  const auto shown = groups.first(std::min(count, groups.size())), rest = groups.subspan(shown.size());
  size_t width = 0;
  for (const NamedGroup& group : shown) width = std::max(width, std::min(group.name.size(), kMaxNameColumn));
  const uint64_t whole = sum_of(groups).bytes;
  const auto write_row = [&](Amount amount, std::string_view name, std::string_view contents) {
    const std::string figures = fmt::format("  {:>11} {:>5} {:>6}x", format_size(amount.bytes),
                                            share(amount.bytes, whole), amount.blocks);
    // A name that overruns its column leaves the contents to the next line.
    const bool overruns = name.size() > width && !contents.empty();
    out.line("{}  {:<{}}  {}", figures, name, width, overruns ? "" : contents);
    if (overruns) out.line("{:{}}{}", "", figures.size() + width + 4, contents);
  };
  for (const NamedGroup& group : shown)
    write_row(group.amount, group.name, key == GroupKey::category ? "" : contents_of(group));
  if (!rest.empty()) write_row(sum_of(rest), fmt::format("... and {} more", rest.size()), "");
}

bool names_any(std::span<const NamedGroup> groups) {
  return std::ranges::any_of(groups, [](const NamedGroup& group) { return group.name != kUnnamedGroup; });
}

const char* how_to_record(GroupKey key) {
  if (key == GroupKey::holder) {
    return "Holders are found at an OOM that ends the job, by `gpumemtrace dump --holders`, and at the exit "
           "with GPUMEMTRACE_HOLDERS=exit.";
  }
  return key == GroupKey::operator_name
             ? "Operators are read from native stacks, which need PyTorch's libraries where the job had them."
             : "Modules and shapes are recorded in PyTorch jobs, unless GPUMEMTRACE_CONTEXT is off.";
}

}  // namespace gpumemtrace
