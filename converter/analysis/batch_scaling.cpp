#include "converter/analysis/batch_scaling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "converter/analysis/job_script.h"

namespace gpumemtrace {
namespace {

using Dimensions = std::vector<uint64_t>;

// The scratch space of a reduction that is no RowSum grows until its threads fill the device: 512 bytes for
// each of a large GPU's.
constexpr double kMostReductionScratch = 128 << 20;

struct KindFacts {
  const Dimensions* shape = nullptr;
  Category category = Category::other;
  BlockRole told = BlockRole::unknown;
  Role role = Role::other;
  Digest code;  // the place in PyTorch that made it, whichever layer it was for
  uint64_t bytes = 0;
  bool is_of_reduction = false;

  // Whatever its shape.
  bool is_fixed() const {
    return category == Category::parameters || category == Category::optimizer_state ||
           category == Category::gradients || told == BlockRole::weight_copy ||
           category == Category::workspace || category == Category::communication ||
           role == Role::optimizer || role == Role::module_set_up || role == Role::workspace;
  }
  bool is_of_forward_pass() const { return role == Role::forward || role == Role::recomputation; }
  bool is_of_pass() const { return is_of_forward_pass() || role == Role::backward; }
};

std::vector<KindFacts> facts_of_kinds(const Script& script, CallSites& sites) {
  std::vector<KindFacts> all;
  for (const BlockKind& kind : script.kinds) {
    KindFacts& facts = all.emplace_back();
    for (const ContextRef& context : {kind.label.variable, kind.label.at_birth}) {
      if (context && context->shape && !facts.shape) facts.shape = &*context->shape;
    }
    facts.category = static_cast<Category>(kind.tag);
    facts.told = kind.role;
    const CallSite& site = sites.of(kind.site);
    facts.role = site.role;
    facts.is_of_reduction = site.operator_name == "aten::sum" || site.operator_name == "aten::mean";
    if (kind.site)
      facts.code = digest_of(kind.site->node, kind.site->native ? kind.site->native->digest.low : 0);
  }
  for (const ScriptedBlock& block : script.blocks) all[block.kind].bytes += block.requested;
  return all;
}

// What the shapes of a whole trace say about any one of them.
class ShapeEvidence {
 public:
  ShapeEvidence(const std::vector<KindFacts>& kinds, std::optional<uint64_t> batch) {
    for (const KindFacts& kind : kinds) {
      if (!kind.shape || (kind.category != Category::parameters && kind.category != Category::gradients))
        continue;
      of_parameters_.insert(*kind.shape);
      of_parameters_.emplace(kind.shape->rbegin(), kind.shape->rend());
      steady_.insert(kind.shape->begin(), kind.shape->end());
    }
    batch_ = batch.value_or(commonest_first_dimension(kinds));
    for (const KindFacts& kind : kinds) {
      if (kind.shape && !kind.is_fixed() && (kind.is_of_forward_pass() || kind.told == BlockRole::input))
        learn_from_activation(*kind.shape);
    }
  }

  bool found_batch() const { return !with_batch_.empty(); }
  bool is_of_parameter(const Dimensions& shape) const { return of_parameters_.contains(shape); }
  bool begins_with_batch(const Dimensions& shape) const {
    return !shape.empty() && with_batch_.contains(shape[0]);
  }
  bool has_batch(const Dimensions& shape) const {
    return std::ranges::any_of(shape, [&](uint64_t length) { return with_batch_.contains(length); });
  }
  bool is_batch_by_batch(const Dimensions& shape) const {
    return batch_ > 1 && shape == Dimensions{batch_, batch_} && !steady_.contains(batch_);
  }
  // Such as a mask or a table of positions. Other lengths may be those of a share of the batch's rows.
  bool is_steady(const Dimensions& shape) const {
    return shape.size() > 2 || std::ranges::all_of(shape, [&](uint64_t length) {
             return length == 1 || steady_.contains(length);
           });
  }

 private:
  // Matrix products flatten the leading dimensions, so shapes with more of them say more.
  uint64_t commonest_first_dimension(const std::vector<KindFacts>& kinds) const {
    std::map<uint64_t, std::pair<uint64_t, uint64_t>> bytes{{1, {}}};
    for (const KindFacts& kind : kinds) {
      if (!kind.shape || kind.shape->empty() || kind.is_fixed() || !kind.is_of_forward_pass()) continue;
      auto& [unflattened, flat] = bytes[kind.shape->front()];
      (kind.shape->size() > 2 ? unflattened : flat) += kind.bytes;
    }
    return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
  }

  // The batch comes first, or second after the sequence.
  void learn_from_activation(const Dimensions& shape) {
    const auto place = static_cast<size_t>(std::ranges::find(shape, batch_) - shape.begin());
    if (place >= shape.size() || place > (shape.size() > 2 ? 1 : 0)) return;
    uint64_t product = batch_;
    with_batch_.insert(product);
    for (size_t other = 0; other < shape.size(); ++other) {
      if (other == place) continue;
      if (shape[other] != batch_) steady_.insert(shape[other]);
      with_batch_.insert(product *= shape[other]);
      if (other + 1 < shape.size()) with_batch_.insert(batch_ * shape[other]);
    }
  }

  uint64_t batch_ = 1;
  std::set<Dimensions> of_parameters_;  // and of their transposes
  std::set<uint64_t> with_batch_;       // the batch, and its products with the dimensions beside it
  std::set<uint64_t> steady_;           // the other dimensions of activations, and those of parameters
};

// Nothing where the shape is both a parameter's and an activation's.
std::optional<bool> grows_by_shape(const KindFacts& kind, const ShapeEvidence& evidence) {
  if (kind.is_fixed()) return false;
  const Dimensions& shape = *kind.shape;
  if (evidence.is_of_parameter(shape)) {
    if (!evidence.begins_with_batch(shape)) return false;
    return kind.is_of_pass() ? std::nullopt : std::optional(true);
  }
  if (!kind.is_of_pass() && kind.category != Category::kv_cache)
    return evidence.begins_with_batch(shape) || (shape.size() > 2 && evidence.has_batch({shape[1]}));
  return evidence.has_batch(shape) || !evidence.is_steady(shape);
}

}  // namespace

BatchScaling::BatchScaling(const Script& script, CallSites& sites, std::optional<uint64_t> recorded_batch)
    : script_(script) {
  const std::vector<KindFacts> kinds = facts_of_kinds(script, sites);
  const ShapeEvidence evidence(kinds, recorded_batch);
  found_batch_ = evidence.found_batch();
  knows_shapes_ =
      std::ranges::any_of(kinds, [](const KindFacts& kind) { return kind.shape && !kind.is_fixed(); });
  for (const ScriptedBlock& block : script.blocks) {
    if (kinds[block.kind].category != Category::parameters) continue;
    parameter_sizes_.insert({block.requested / 2, block.requested, block.requested * 2});  // in any precision
  }

  // PyTorch makes a weight's gradient or copy in one place, and an input's in another, for every layer. So
  // the layers whose shapes are clear decide for the rest.
  std::map<Digest, std::set<bool>> clear_cases;
  for (const KindFacts& kind : kinds) {
    if (!kind.shape || !kind.is_of_pass()) continue;
    if (const auto grows = grows_by_shape(kind, evidence)) clear_cases[kind.code].insert(*grows);
  }
  for (const KindFacts& kind : kinds) {
    Rule& rule = rules_.emplace_back(Rule::fixed);
    if (kind.is_fixed()) continue;
    if (kind.shape) {
      const bool grows = grows_by_shape(kind, evidence).value_or(clear_cases[kind.code] != std::set{false});
      if (grows) rule = evidence.is_batch_by_batch(*kind.shape) ? Rule::square : Rule::linear;
    } else if (knows_shapes_ && kind.is_of_reduction) {
      rule = Rule::reduction_scratch;
    } else if (kind.role == Role::backward) {
      // Where tensors have shapes, it is a kernel's scratch space.
      rule = knows_shapes_ ? Rule::linear : Rule::unless_sized_as_parameter;
    } else {
      const bool grows = kind.is_of_pass() || kind.told == BlockRole::input ||
                         kind.category == Category::activations || kind.category == Category::kv_cache;
      rule = grows ? Rule::linear : Rule::if_short_lived;
    }
  }
  std::vector<const Dimensions*> shapes;
  for (const KindFacts& kind : kinds) shapes.push_back(kind.shape);
  find_row_sums(shapes);
}

// A sum allocates its result just before its scratch space. A trace does not name what was summed, so the
// latest tensor of that width that grows with the batch stands for it.
void BatchScaling::find_row_sums(const std::vector<const Dimensions*>& shapes) {
  const auto elements_of = [](const Dimensions& shape) {
    return std::reduce(shape.begin(), shape.end(), uint64_t{1}, std::multiplies());
  };
  std::unordered_map<uint64_t, uint64_t> rows_by_width;
  const Dimensions* previous = nullptr;
  for (const ScriptedBlock& block : script_.blocks) {
    const Dimensions* shape = shapes[block.kind];
    if (rules_[block.kind] == Rule::linear && shape && shape->size() > 1 && shape->back() > 0) {
      rows_by_width[shape->back()] = elements_of(*shape) / shape->back();
    } else if (rules_[block.kind] == Rule::reduction_scratch && previous) {
      const uint64_t columns = elements_of(*previous);
      if (const auto sum = RowSum::with_scratch(block.requested, rows_by_width[columns], columns))
        row_sums_.emplace(block.born, *sum);
    }
    previous = shape;
  }
}

int BatchScaling::power_of(const ScriptedBlock& block) const {
  switch (rules_[block.kind]) {
    case Rule::fixed:
      return 0;
    case Rule::linear:
    case Rule::reduction_scratch:
      return 1;
    case Rule::square:
      return 2;
    case Rule::unless_sized_as_parameter:
      return parameter_sizes_.contains(block.requested) ? 0 : 1;
    case Rule::if_short_lived:
      break;
  }
  if (block.let_go == kNever) return 0;
  const auto next_step = std::ranges::upper_bound(script_.steps, block.born, {}, &Script::StepStart::event);
  return script_.steps.end() - next_step < 2 || block.let_go < next_step[1].event ? 1 : 0;
}

std::function<void(const ScriptedBlock&, BlockEdit&)> BatchScaling::edit_for(double factor) const {
  return [this, factor](const ScriptedBlock& block, BlockEdit& edit) {
    const int power = power_of(block);
    if (power == 0 || edit.bytes == 0) return;
    if (const auto sum =
            rules_[block.kind] == Rule::reduction_scratch ? row_sums_.find(block.born) : row_sums_.end();
        sum != row_sums_.end()) {
      edit.bytes = sum->second.scratch_for(factor, script_.resident_threads);
      return;
    }
    const double bytes = static_cast<double>(edit.bytes) * (power == 2 ? factor * factor : factor);
    const double most = rules_[block.kind] == Rule::reduction_scratch
                            ? std::max(kMostReductionScratch, static_cast<double>(edit.bytes))
                            : static_cast<double>(kLargestValue);
    edit.bytes = std::llround(std::clamp(bytes, 1.0, most));
  };
}

}  // namespace gpumemtrace
