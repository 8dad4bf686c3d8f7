#include "converter/views/diff_view.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "converter/output/json_text.h"
#include "converter/output/printable.h"
#include "converter/views/rank_view.h"
#include "converter/views/report_json.h"

namespace gpumemtrace {
namespace {

constexpr size_t kMaxChangesShown = 20;

struct CategoryChange {
  int64_t bytes() const { return static_cast<int64_t>(after - before); }

  Category category = Category::other;
  uint64_t before = 0, after = 0;
};

// Those that either side has, largest change first.
std::vector<CategoryChange> category_changes(const RankReport& a, const RankReport& b) {
  std::vector<CategoryChange> list;
  for (size_t i = 0; i < a.categories.size(); ++i) {
    if (a.categories[i] != 0 || b.categories[i] != 0)
      list.push_back({static_cast<Category>(i), a.categories[i], b.categories[i]});
  }
  std::ranges::stable_sort(list, std::greater(),
                           [](const CategoryChange& one) { return std::abs(one.bytes()); });
  return list;
}

std::string first_shape(const std::vector<std::string>& shapes) {
  if (shapes.empty()) return "";
  return shapes.size() == 1 ? shapes.front()
                            : fmt::format("{} and {} more", shapes.front(), shapes.size() - 1);
}

// "model.layers.*.mlp (LlamaMLP), aten::mm, [2, 64] float32 -> [4, 64] float32"
std::string context_of_change(const StackChange& change) {
  const std::string before = first_shape(change.shapes_before), after = first_shape(change.shapes_after);
  std::vector<std::string> parts{change.modules.empty()       ? ""
                                 : change.modules.size() == 1 ? change.modules.front()
                                                              : fold_layers(change.modules.front()),
                                 change.site->operator_name,
                                 before == after || before.empty() ? after
                                 : after.empty()                   ? before
                                                                   : before + " -> " + after};
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

std::string diff_text(const RankReport& a, const RankReport& b, const std::vector<StackChange>& list) {
  std::string text;
  for (const RankReport* side : {&a, &b}) {
    text += fmt::format("{}: {}, {}\n", side == &a ? "A" : "B", printable(side->name()), headline(*side));
    for (const std::string& note : side->window.notes) text += fmt::format("   {}\n", note);
  }
  text += fmt::format("B - A: {}; stacks that differ: {}\n",
                      signed_size(static_cast<int64_t>(b.peak() - a.peak())), list.size());
  for (size_t i = 0; i < std::min(kMaxChangesShown, list.size()); ++i) {
    const StackChange& change = list[i];
    const std::string innermost = call_path(*change.site).back();
    text += fmt::format(
        "  {:>12} {:>6} -> {:<6} {:<16} {}\n", signed_size(change.bytes()), change.before.blocks,
        change.after.blocks, category_name(change.category),
        printable(change.site->line + (change.site->line.ends_with(innermost) ? "" : ", in " + innermost)));
    if (const std::string context = context_of_change(change); !context.empty())
      text += fmt::format("{:49}{}\n", "", printable(context));
  }
  if (list.size() > kMaxChangesShown) text += "  ... (--json lists more)\n";

  std::vector<CategoryChange> totals = category_changes(a, b);
  std::erase_if(totals, [](const CategoryChange& total) { return total.bytes() == 0; });
  if (!totals.empty()) text += "\nBy category\n";
  for (const CategoryChange& total : totals) {
    text += fmt::format("  {:>12}  {:<16} {} -> {}\n", signed_size(total.bytes()),
                        category_name(total.category), format_size(total.before), format_size(total.after));
  }
  return text;
}

std::string diff_json(const RankReport& a, const RankReport& b, const std::vector<StackChange>& list) {
  nlohmann::json out = {{"changes", describe_changes(list)},
                        {"change", static_cast<int64_t>(b.peak() - a.peak())},
                        {"categories", nlohmann::json::array()}};
  for (const CategoryChange& total : category_changes(a, b)) {
    out["categories"].push_back({{"category", category_name(total.category)},
                                 {"change", total.bytes()},
                                 {"bytes", {total.before, total.after}}});
  }
  for (const RankReport* side : {&a, &b}) {
    nlohmann::json& item = out[side == &a ? "a" : "b"] = describe_moment(side->moment);
    item["trace"] = side->source.folder.string();
    item["rank"] = side->source.rank;
    item["notes"] = side->window.notes;
  }
  return json_text(out, 2) + "\n";
}

}  // namespace gpumemtrace
