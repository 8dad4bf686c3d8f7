// What each block is for: what the job told, or else what its stack and its lifetime suggest.
// docs/categories.md describes both.
#pragma once

#include <array>
#include <optional>

#include "converter/analysis/call_sites.h"
#include "converter/model/table_scan.h"

namespace gpumemtrace {

enum class Category : uint8_t {
  parameters,
  optimizer_state,
  activations,
  gradients,
  temporaries,
  workspace,
  communication,
  kv_cache,
  weight_copies,
  inputs,
  other,
};
constexpr std::array kCategoryNames = {"parameters",    "optimizer state", "activations",   "gradients",
                                       "temporaries",   "workspace",       "communication", "KV cache",
                                       "weight copies", "inputs",          "other"};
inline const char* category_name(Category category) { return kCategoryNames[static_cast<size_t>(category)]; }

using BytesByCategory = std::array<uint64_t, kCategoryNames.size()>;

// Of the rows of a table, which must not change meanwhile.
class Categories {
 public:
  // It goes by the range and its margins. A block from before those has outlived its pass. With an empty
  // range, ask only for the blocks that were born before it.
  Categories(const LifetimeTable& table, EventRange range, CallSites& sites);

  Category of(size_t row) const;
  const CallSite& site_of(const BlockLifetime& block) const;

 private:
  // By row.
  enum class Fate : uint8_t {
    kept,
    consumed,        // by its own pass, or for a block of no pass, by the backward pass
    dropped_output,  // of a forward pass, which the backward pass did not need and the job soon let go
    lasting,         // it was made in set-up, and outlived a backward pass
  };

  std::optional<Category> told(size_t row) const;
  Category inferred(size_t row) const;

  const LifetimeTable& table_;
  CallSites& sites_;
  mutable std::vector<const CallSite*> by_site_;
  std::vector<Fate> fates_;
  bool has_modules_ = false;
  bool knows_parameters_ = false;
};

// For a reader that goes through a window in order, and needs each block's category as it is born.
class CategoryLookAhead {
 public:
  CategoryLookAhead(const Trace& trace, EventRange window, CallSites& sites)
      : scan_(trace, window), sites_(sites) {}

  // Of the block that event `born` made, which exists at that moment. Moments must not go back.
  Category of(uint64_t born, uint64_t moment);

 private:
  TableScan scan_;
  CallSites& sites_;
  std::optional<Categories> categories_;
};

}  // namespace gpumemtrace
