#include "converter/analysis/difference.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "converter/analysis/frame_text.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

// An outlier lies above the median by all of these.
constexpr uint64_t kLeastExcessBytes = 1 << 20;
constexpr double kLeastExcessShare = 0.02;
constexpr uint64_t kLeastDeviations = 5;  // median absolute deviations

// "(main) > (forward)" for "train.py:12 (main) > model.py:80 (forward)".
std::string without_places(std::string_view line) {
  std::string rest;
  for (const std::string_view word : split(line, ' ')) {
    const size_t last = word.find_last_not_of("0123456789");
    if (last == word.npos || last + 1 == word.size() || word[last] != ':') rest.append(word).append(" ");
  }
  return rest;
}

Digest functions_of(const CallSite& site) {
  const bool python = std::ranges::any_of(site.frames, &ResolvedFrame::python);
  Digest digest = digest_of(without_places(site.line));
  for (const ResolvedFrame* frame : site.frames) {
    if (frame->python == python) digest = digest_of(function_name(*frame), digest.low);
  }
  return digest;
}

// Blocks of one side, of which `unmatched` have no counterpart yet.
struct Candidate {
  explicit Candidate(const LikeBlocks& like)
      : blocks(&like),
        unmatched(like.count),
        module(like.label.module_text()),
        shape(like.label.shape_text()),
        function(without_places(like.site->line)) {}

  const LikeBlocks* blocks;
  uint64_t unmatched;
  std::string module, shape, function;
};
using Candidates = std::array<std::vector<Candidate>, 2>;  // before and after

// Blocks match when their size, category and key are equal. Those without a key sit this round out.
template <typename KeyOf>
void match_by(Candidates& sides, KeyOf key_of) {
  std::map<std::tuple<uint64_t, Category, Digest>, std::vector<Candidate*>> earlier;
  for (std::vector<Candidate>& side : sides) {
    for (Candidate& one : side) {
      const std::optional<Digest> key = one.unmatched == 0 ? std::nullopt : std::optional(key_of(one));
      if (!key) continue;
      std::vector<Candidate*>& others = earlier[{one.blocks->size, one.blocks->category, *key}];
      if (&side == &sides.front()) others.push_back(&one);
      while (&side == &sides.back() && one.unmatched != 0 && !others.empty()) {
        const uint64_t pairs = std::min(one.unmatched, others.back()->unmatched);
        one.unmatched -= pairs;
        others.back()->unmatched -= pairs;
        if (others.back()->unmatched == 0) others.pop_back();
      }
    }
  }
}

// From the closest likeness to the loosest, so that what is left over is what really changed.
void match_blocks(Candidates& sides) {
  const auto described = [](const Candidate& one, Digest code) {
    return digest_of(one.module + '\n' + one.blocks->site->operator_name + '\n' + one.shape, code.low);
  };
  match_by(sides, [&](const Candidate& one) { return described(one, one.blocks->site->identity); });
  match_by(sides, [&](const Candidate& one) { return described(one, functions_of(*one.blocks->site)); });
  match_by(sides, [&](const Candidate& one) { return described(one, digest_of(one.function)); });
  match_by(sides, [&](const Candidate& one) {
    return one.module.empty() ? std::nullopt : std::optional(described(one, {}));
  });
  // A module was renamed or wrapped, or one side was recorded without context or native stacks.
  match_by(sides, [](const Candidate& one) { return digest_of(one.function); });
  // Code outside any module has moved to another function.
  match_by(sides, [&](const Candidate& one) {
    return one.shape.empty() ? std::nullopt : std::optional(described(one, {}));
  });
}

// One side of a change.
struct ChangedLine {
  void add(const Candidate& one) {
    const uint64_t size = one.blocks->size, bytes = size * one.unmatched;
    total = {total.bytes + size * one.blocks->count, total.blocks + one.blocks->count};
    unmatched = {unmatched.bytes + bytes, unmatched.blocks + one.unmatched};
    if (bytes == 0) return;
    if (!one.module.empty()) modules.insert(one.module);
    if (!one.shape.empty()) bytes_by_shape[one.shape] += bytes;
    if (bytes <= largest) return;
    largest = bytes;
    site = one.blocks->site;
  }

  std::vector<std::string> shapes() const {
    std::vector<std::string> list;
    for (const auto& [shape, bytes] : bytes_by_shape) list.push_back(shape);
    std::ranges::stable_sort(list, std::greater(), [&](auto& shape) { return bytes_by_shape.at(shape); });
    return list;
  }

  Amount total, unmatched;
  const CallSite* site = nullptr;
  uint64_t largest = 0;
  std::set<std::string> modules;
  std::map<std::string, uint64_t> bytes_by_shape;
};

StackChange change_between(const ChangedLine& before, const ChangedLine& after, Category category) {
  const ChangedLine& named = after.site ? after : before;
  const Amount kept{named.total.bytes - named.unmatched.bytes, named.total.blocks - named.unmatched.blocks};
  const auto with_kept = [&](Amount own) { return Amount{own.bytes + kept.bytes, own.blocks + kept.blocks}; };
  std::set<std::string> modules = before.modules;
  modules.insert(after.modules.begin(), after.modules.end());
  return {named.site,
          category,
          with_kept(before.unmatched),
          with_kept(after.unmatched),
          {modules.begin(), modules.end()},
          before.shapes(),
          after.shapes()};
}

using ChangedLines = std::map<std::string_view, ChangedLine>;

// Among the lines of one function: the same line if it changed on both sides, and the others by size.
void pair_lines(std::array<ChangedLines, 2>& sides, Category category, std::vector<StackChange>& list) {
  for (ChangedLines& side : sides) std::erase_if(side, [](const auto& line) { return !line.second.site; });
  for (auto line = sides[0].begin(); line != sides[0].end();) {
    const auto same = sides[1].extract(line->first);
    if (same) list.push_back(change_between(line->second, same.mapped(), category));
    line = same ? sides[0].erase(line) : std::next(line);
  }
  std::array<std::vector<ChangedLine>, 2> rest;
  for (size_t side = 0; side < 2; ++side) {
    for (auto& [text, line] : sides[side]) rest[side].push_back(std::move(line));
    std::ranges::stable_sort(rest[side], std::greater(), [](auto& line) { return line.unmatched.bytes; });
    rest[side].resize(std::max(sides[0].size(), sides[1].size()));
  }
  for (size_t i = 0; i < rest[0].size(); ++i)
    list.push_back(change_between(rest[0][i], rest[1][i], category));
}

}  // namespace

std::vector<LikeBlocks> like_blocks(const std::vector<LiveBlock>& blocks) {
  std::map<std::tuple<Digest, Category, uint64_t, const ModuleName*, std::string_view, std::string>, size_t>
      places;
  std::vector<LikeBlocks> list;
  for (const LiveBlock& block : blocks) {
    if (block.is_pending) continue;
    const auto [place, is_new] =
        places.try_emplace({block.call->identity, block.category, block.size, block.label.module.get(),
                            block.call->operator_name, block.label.shape_text()},
                           list.size());
    if (is_new) list.push_back({block.call, block.category, block.label, block.size});
    ++list[place->second].count;
  }
  return list;
}

std::vector<StackChange> changes(const std::vector<LikeBlocks>& before,
                                 const std::vector<LikeBlocks>& after) {
  Candidates sides{std::vector<Candidate>(before.begin(), before.end()),
                   std::vector<Candidate>(after.begin(), after.end())};
  match_blocks(sides);
  std::map<std::tuple<Category, std::string, std::string, std::string>, std::array<ChangedLines, 2>>
      by_function;
  for (size_t side = 0; side < 2; ++side) {
    for (const Candidate& one : sides[side]) {
      const CallSite& site = *one.blocks->site;
      by_function[{one.blocks->category, one.function, fold_layers(one.module), site.operator_name}][side]
                 [site.line]
                     .add(one);
    }
  }
  std::vector<StackChange> list;
  for (auto& [key, lines] : by_function) pair_lines(lines, std::get<Category>(key), list);
  std::erase_if(list, [](const StackChange& change) { return change.bytes() == 0; });
  std::stable_sort(list.begin(), list.end(), [](const StackChange& a, const StackChange& b) {
    return std::pair(std::abs(a.bytes()), a.bytes()) > std::pair(std::abs(b.bytes()), b.bytes());
  });
  return list;
}

const StackChange* largest_gain(const std::vector<StackChange>& changes) {
  const auto gain =
      std::ranges::find_if(changes, [](const StackChange& change) { return change.bytes() > 0; });
  return gain == changes.end() ? nullptr : &*gain;
}

std::string signed_size(int64_t bytes) { return (bytes < 0 ? "-" : "+") + format_size(std::abs(bytes)); }

std::optional<Outlier> find_outlier(const std::vector<uint64_t>& peaks) {
  if (peaks.size() < 2) return std::nullopt;
  std::vector<size_t> order(peaks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return peaks[a] < peaks[b]; });
  const size_t middle = (peaks.size() - 1) / 2;
  const Outlier outlier{order.back(), order[middle]};
  const uint64_t median = peaks[outlier.median];

  std::vector<uint64_t> deviations = peaks;
  for (uint64_t& peak : deviations) peak = std::max(peak, median) - std::min(peak, median);
  std::sort(deviations.begin(), deviations.end());
  const uint64_t least = std::max({kLeastExcessBytes, kLeastDeviations * deviations[middle],
                                   static_cast<uint64_t>(kLeastExcessShare * static_cast<double>(median))});
  return peaks[outlier.highest] - median >= least ? std::optional(outlier) : std::nullopt;
}

}  // namespace gpumemtrace
