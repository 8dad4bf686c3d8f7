#include "converter/remedies/situation.h"

#include <algorithm>
#include <sstream>

#include "converter/analysis/frame_text.h"
#include "converter/analysis/job_script.h"
#include "format/events/training_plan.h"

namespace gpumemtrace {
namespace {

// On either side of the moment. It holds several steps of a large model, and a replay takes milliseconds.
constexpr uint64_t kReplayedEvents = 300'000;

ScriptRequest request_around(const Trace& trace, const RankReport& rank) {
  const Moment& moment = rank.moment;
  const EventRange whole = moment.oom ? EventRange{trace.range().begin, moment.events} : rank.window.events;
  const uint64_t begin = std::max(whole.begin, moment.events - std::min(moment.events, kReplayedEvents));
  const uint64_t end = std::max(begin, std::min(whole.end, moment.events + kReplayedEvents));
  return {moment.device, {begin, end}, moment.oom.has_value()};
}

// Up to the first number in the path.
std::string layer_of(const ModuleName* module) {
  if (!module) return "";
  const std::string_view path = module->path;
  for (size_t begin = 0; begin < path.size();) {
    const size_t end = std::min(path.find('.', begin), path.size());
    if (end > begin && path.substr(begin, end - begin).find_first_not_of("0123456789") == path.npos)
      return std::string(path.substr(0, end));
    begin = end + 1;
  }
  return "";
}

BlockTraits traits_of_site(const CallSite& site) {
  BlockTraits traits{
      .site = &site,
      .operation = digest_of(site.operator_name, site.identity.low + static_cast<uint64_t>(site.role))};
  for (const ResolvedFrame* frame : frames_outside_modules(site))
    traits.caller = digest_of(frame->file, traits.caller.low + frame->line);
  traits.is_checkpointed = site.role == Role::recomputation ||
                           has_file(site, {"/torch/utils/checkpoint.py", "/activation_checkpointing/"}) ||
                           has_function(site, {"CheckpointFunction"});
  return traits;
}

}  // namespace

Situation::Situation(const Trace& trace, const RankReport& report, CallSites& sites)
    : rank(report),
      script(categorised_script(trace, request_around(trace, report), sites)),
      now(report.moment.events - (report.moment.oom ? 1 : 0)) {
  if (script.blocks.empty()) return;
  recorded = replay_as_recorded(script);
  for (const Leak& leak : rank.leaks) {
    for (const Leak::Part& part : leak.parts) leaking_stacks_.insert(part.site->identity);
  }
  for (const ScriptedBlock& block : script.blocks) {
    if (category_of(script, block) == Category::parameters) parameter_sizes.insert(block.requested);
  }
  const bool has_request = is_oom() && script.blocks.back().size == 0 && script.blocks.back().born == now;
  if (has_request) identify_request(sites);
  describe_blocks(sites);
  if (has_request) request = &blocks.back();
  find_makers();
  find_rounds();
  find_batch();
  scaling.emplace(script, sites, batch);
  read_plan(trace.summary());
}

// A request that failed has a stack and a size, and nothing else. Its forerunners tell the rest.
void Situation::identify_request(CallSites& sites) {
  const ScriptedBlock& failed = script.blocks.back();
  BlockKind& kind = script.kinds[failed.kind];
  const CallSite& site = sites.of(kind.site);
  const bool is_like_parameter = parameter_sizes.contains(failed.requested);
  std::map<uint32_t, bool> is_alike;
  const BlockKind* nearest = nullptr;
  for (auto earlier = script.blocks.rbegin(); earlier != script.blocks.rend(); ++earlier) {
    if (earlier->size == 0) continue;
    const BlockKind& other = script.kind_of(*earlier);
    const auto [alike, is_new] = is_alike.try_emplace(earlier->kind);
    if (is_new) {
      const CallSite& there = sites.of(other.site);
      alike->second = there.identity == site.identity && there.operator_name == site.operator_name &&
                      there.role == site.role;
    }
    if (!alike->second) continue;
    if (earlier->requested == failed.requested) {
      kind = {kind.site, other.label, other.role, other.tag};
      return;
    }
    if (!nearest) nearest = &other;
  }
  Category category = Category::other;
  if (site.role == Role::backward) {
    category = is_like_parameter ? Category::gradients : Category::temporaries;
  } else if (nearest) {
    category = static_cast<Category>(nearest->tag);
    kind.role = nearest->role;
  } else if (site.role == Role::optimizer) {
    category = contains_any(site.operator_name, {"zeros", "full"}) ? Category::optimizer_state
                                                                   : Category::temporaries;
  } else if (site.role == Role::forward || site.role == Role::recomputation) {
    category = Category::temporaries;
  } else if (site.role == Role::module_set_up) {
    category = Category::parameters;
  } else if (site.role == Role::workspace) {
    category = Category::workspace;
  }
  kind.tag = static_cast<uint8_t>(category);
}

void Situation::describe_blocks(CallSites& sites) {
  std::map<const CallSite*, BlockTraits> by_site;
  for (const BlockKind& kind : script.kinds) {
    const CallSite& site = sites.of(kind.site);
    if (!by_site.contains(&site)) by_site[&site] = traits_of_site(site);
    BlockTraits& traits = traits_.emplace_back(by_site[&site]);
    traits.category = static_cast<Category>(kind.tag);
    traits.told = kind.role;
    for (const ContextRef& context : {kind.label.at_birth, kind.label.variable}) {
      if (context && context->shape) traits.shape = *context->shape;
    }
    traits.dtype = kind.label.dtype();
    traits.module = kind.label.module.get();
    traits.layer = layer_of(traits.module);
    if (traits.category == Category::parameters && traits.shape.size() > 1)
      weight_shapes_.emplace(traits.shape.begin(), traits.shape.end());
    knows_roles |= kind.role != BlockRole::unknown;
  }
  HashMap<uint64_t, const Holder*> holders;
  for (const LiveBlock& block : rank.moment.blocks) holders[block.born] = block.label.holder.get();
  blocks.reserve(script.blocks.size());
  for (const ScriptedBlock& scripted : script.blocks) {
    KnownBlock& block = blocks.emplace_back(KnownBlock{scripted});
    block.number = blocks.size() - 1;
    block.traits = &traits_[block.kind];
    if (!block.is_in_use_at(now)) continue;
    block.holder = holders[block.born];
    live.push_back(&block);
  }
}

// A module is current from its first parameter on, until the same code makes it again after a model call.
void Situation::find_makers() {
  std::map<std::pair<std::string_view, std::string_view>, std::vector<Maker>> by_name;
  std::map<const ModuleName*, Digest> made_by;
  uint64_t last_call = 0;
  for (const KnownBlock& block : blocks) {
    if (block->is_forward()) last_call = block.born;
    if (block->category != Category::parameters || !block->module) continue;
    if (!made_by.try_emplace(block->module, block->operation).second) continue;
    std::vector<Maker>& namesakes = by_name[{block->module->path, block->module->type}];
    for (auto& [module, events] : namesakes) {
      if (events.begin < last_call && made_by[module] == block->operation)
        events.end = std::min(events.end, block.born);
    }
    namesakes.push_back({block->module, {block.born, kNever}});
  }
  for (BlockTraits& traits : traits_) {
    if (made_by.contains(traits.module)) {
      traits.makers = {{traits.module}};
    } else if (traits.module && traits.site->site && code_origin(*traits.site->site)) {
      traits.makers = by_name[{traits.module->path, traits.module->type}];
    }
  }
}

std::vector<const ModuleName*> KnownBlock::makers() const {
  std::vector<const ModuleName*> modules;
  for (const Maker& maker : traits->makers) {
    if (maker.while_current.contains(born)) modules.push_back(maker.module);
  }
  return modules;
}

bool KnownBlock::may_be_of(const std::set<const ModuleName*>& modules) const {
  return std::ranges::any_of(traits->makers, [&](const Maker& maker) {
    return maker.while_current.contains(born) && modules.contains(maker.module);
  });
}

void Situation::find_rounds() {
  // A module without parameters, such as an activation that is used between layers, is no model.
  const bool knows_models = std::ranges::any_of(traits_, [](auto& traits) { return !traits.makers.empty(); });
  std::set<uint64_t> ends;
  std::set<ModuleId> called;
  auto step = script.steps.begin();
  auto call = script.model_calls.begin();
  std::optional<ModuleId> undecided;
  uint64_t end_of_pass = 0, end_before_call = 0;
  bool in_call = false;
  for (KnownBlock& block : std::span(blocks).subspan(script.old_blocks)) {
    for (; step != script.steps.end() && step->event < block.born; ++step) {
      ends.insert(std::max(step->event, script.events.begin));
      called.clear();
    }
    for (; call != script.model_calls.end() && call->event < block.born; ++call) {
      undecided = call->module;
      end_before_call = end_of_pass;
      in_call = false;
    }
    if (undecided && (!knows_models || !block->makers.empty())) {
      // What was made since the last pass is the next batch.
      if (called.contains(*undecided)) {
        ends.insert(end_before_call);
        called.clear();
      }
      called.insert(*std::exchange(undecided, std::nullopt));
    }
    const Role role = block->site->role;
    if (block->is_forward()) {
      if (!std::exchange(in_call, true)) last_in_call.emplace_back();
      block.call = last_in_call.size() - 1;
      last_in_call.back() = &block;
    } else if (role == Role::other || role == Role::optimizer || block->is_backward()) {
      in_call = false;
    }
    if (block.call || block->is_backward() || role == Role::optimizer) end_of_pass = block.born + 1;
    if (block.size == 0 && &block != request && !is_in_plan_search(*block->site)) {
      ends.insert(block.born + 1);
      called.clear();
    }
  }
  for (; step != script.steps.end(); ++step) ends.insert(std::max(step->event, script.events.begin));
  if (script.old_blocks > 0) ends.insert(script.events.begin);
  for (const uint64_t end : ends_between_unmarked_calls()) ends.insert(end);
  const std::vector<uint64_t> turns = turns_of_last_loop();
  is_in_plain_loop = !turns.empty();
  ends.insert(turns.begin(), turns.end());
  round_ends_.assign(ends.begin(), ends.end());

  const auto round_at = [&](uint64_t event) -> uint32_t {
    return std::ranges::upper_bound(round_ends_, event) - round_ends_.begin();
  };
  for (KnownBlock& block : blocks) {
    block.round = round_at(block.born);
    if (block.size == 0 && &block != request && !is_in_plan_search(*block->site))
      failed_rounds.insert(block.round);
  }
  round = round_at(is_oom() || now == 0 ? now : now - 1);
}

// Without steps or model calls, as in C++, a model is called again when a call begins as an earlier one did.
// So do the layers of a list, but then what the earlier ones saved is still waiting for its backward pass.
std::vector<uint64_t> Situation::ends_between_unmarked_calls() const {
  if (!script.steps.empty() || !script.model_calls.empty()) return {};
  std::vector<uint64_t> ends;
  std::set<Digest> beginnings;
  std::optional<uint32_t> call;
  uint64_t end_of_pass = 0;
  bool awaits_backward = false;
  for (const KnownBlock& block : std::span(blocks).subspan(script.old_blocks)) {
    if (block.call && std::exchange(call, block.call) != block.call) {
      if (beginnings.contains(block->operation) && !awaits_backward) {
        ends.push_back(end_of_pass);
        beginnings.clear();
      }
      beginnings.insert(block->operation);
    }
    awaits_backward = !block->is_backward() && (awaits_backward || (block.call && is_saved(block)));
    if (block.call || block->is_backward() || block->site->role == Role::optimizer)
      end_of_pass = block.born + 1;
  }
  return ends;
}

// Of the operations that have gone on repeating since the last model call or step, the rarest begins each
// turn.
std::vector<uint64_t> Situation::turns_of_last_loop() const {
  constexpr size_t kLeastTurns = 3;
  if (!request || request->call || (*request)->is_model_state()) return {};
  uint64_t begin = last_in_call.empty() ? 0 : last_in_call.back()->born;
  if (!script.steps.empty()) begin = std::max(begin, script.steps.back().event);
  std::map<Digest, std::vector<uint64_t>> births;
  size_t like_weights = 0;
  for (const KnownBlock& block : std::span(blocks).subspan(script.old_blocks)) {
    if (block.born <= begin) continue;
    if (block->site->role != Role::other && block->site->role != Role::constructor) continue;
    births[block->operation].push_back(block.born);
    like_weights += block->operation == (*request)->operation && is_like_weight(block);
  }
  // A copy of a model's weights is one thing.
  const size_t alike = births[(*request)->operation].size();
  if (alike < kLeastTurns || 2 * like_weights > alike) return {};
  std::vector<uint64_t> turns;
  for (const auto& [operation, events] : births) {
    if (events.size() < kLeastTurns ||
        now - events.back() > events.back() - events[events.size() - kLeastTurns])
      continue;
    if (turns.empty() || std::pair(events.size(), events.front()) < std::pair(turns.size(), turns.front()))
      turns = events;
  }
  return turns;
}

// Matrix products flatten the leading dimensions, so an input, or else a shape with more of them, says most.
void Situation::find_batch() {
  std::map<uint64_t, std::pair<size_t, size_t>> counts;  // of shapes with three dimensions or more, and fewer
  std::optional<uint64_t> of_input;
  for (const KnownBlock& block : blocks) {
    if (block->shape.empty()) continue;
    const bool is_current = block.round == round;
    if (block->told == BlockRole::input && (is_current || (!of_input && block.is_in_use_at(now))))
      of_input = block->shape.front();
    if (!is_current || !block.call || !block->is_data()) continue;
    auto& [unflattened, flat] = counts[block->shape.front()];
    ++(block->shape.size() > 2 ? unflattened : flat);
  }
  batch = of_input;
  if (counts.empty()) return;
  const uint64_t commonest =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  // A batch may be a slice of a whole data set.
  if (!batch || *batch == 0 || commonest % *batch != 0) batch = commonest;
}

void Situation::read_plan(const RunSummary& summary) {
  const KnownBlocks weights = needed_of(Category::parameters);
  const auto plan = summary.fact(fact::kTrainingPlan + std::to_string(script.device));
  if (!plan || weights.empty()) return;
  uint64_t gradients = 0, state = 0, temporaries = 0;
  std::istringstream numbers{std::string(*plan)};
  // The latest plan may be that of a larger model, which was made after a caught OOM.
  if (!(numbers >> gradients) || gradients > bytes_of(weights)) return;
  planned.trained = gradients;
  planned.knows_state =
      numbers >> state >> temporaries && state / 4 <= gradients && temporaries / 4 <= gradients;
  std::istringstream ranges{std::string(summary.fact(fact::kUntrainedModules).value_or(""))};
  for (uint32_t first = 0, last = 0; ranges >> first >> last;) {
    for (const KnownBlock* block : weights) {
      const ContextRef& variable = script.kind_of(*block).label.variable;
      if (variable && (*block)->module && ModuleId{first} <= variable->module &&
          variable->module <= ModuleId{last})
        planned.untrained.insert((*block)->module);
    }
  }
  // What an optimizer has beyond the modules' own parameters may be master copies of them.
  uint64_t untrained = 0;
  for (const KnownBlock* block : weights)
    untrained += planned.untrained.contains((*block)->module) ? block->size : 0;
  if (2 * (gradients - std::min(gradients, bytes_of(weights) - untrained)) > untrained)
    planned.untrained.clear();
  if (!request || script.step_at(now) > 0) return;

  const KnownBlock& weight = largest_of(weights);
  const auto add = [&](Category category, uint64_t bytes, const KnownBlocks& present) -> const KnownBlock* {
    if (bytes <= bytes_of(present)) return nullptr;
    KnownBlock& block = unborn.emplace_back();
    block.requested = bytes - bytes_of(present);
    block.born = now + 1;
    block.kind = weight.kind;  // so it does not grow with the batch
    block.number = blocks.size() + unborn.size() - 1;
    block.round = round;
    block.traits = &traits_.emplace_back(
        BlockTraits{.site = &update_site_, .category = category, .dtype = weight->dtype});
    return &block;
  };
  planned.gradients = add(Category::gradients, gradients, needed_of(Category::gradients));
  if (!planned.knows_state) return;
  planned.state = add(Category::optimizer_state, state, needed_of(Category::optimizer_state));
  planned.temporaries = add(Category::temporaries, temporaries, needed([](const KnownBlock& block) {
                              return block->site->role == Role::optimizer && block->is_data();
                            }));
}

uint64_t Situation::end_of_round(uint32_t number) const {
  return number < round_ends_.size() ? round_ends_[number] : kNever;
}

uint64_t Situation::after_next_use(const KnownBlock& block) const {
  size_t results = 0;
  for (const KnownBlock& later : std::span(blocks).subspan(block.number + 1)) {
    // Statistics, masks and the like come beside an operator's result.
    const bool is_result =
        later->is_data() && 4 * later.requested > std::min<uint64_t>(block.requested, 1 << 20);
    if (results > 0 || later.round != block.round) return later.born;
    results += is_result ? 1 : 0;
    if (later.number - block.number > 16) return later.born;
  }
  return kNever;
}

const KnownBlock* Situation::newest_before(uint64_t event) const {
  const auto later = std::ranges::lower_bound(blocks, event, {}, &KnownBlock::born);
  return later == blocks.begin() ? nullptr : &*std::prev(later);
}

bool Situation::is_like_weight(const KnownBlock& block) const {
  return parameter_sizes.contains(block.requested) ||
         weight_shapes_.contains({block->shape.begin(), block->shape.end()});
}

bool Situation::is_saved(const KnownBlock& block) const {
  if (block.size == 0 || block->category != Category::activations) return false;
  return !knows_roles || block->told != BlockRole::unknown;
}

uint64_t bytes_of(const KnownBlocks& blocks) {
  uint64_t bytes = 0;
  for (const KnownBlock* block : blocks) bytes += std::max(block->size, block->requested);
  return bytes;
}

std::string main_line(const KnownBlocks& blocks) {
  std::map<std::string, uint64_t> bytes;
  for (const KnownBlock* block : blocks) bytes[(*block)->site->line] += block->requested;
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

const KnownBlock& largest_of(const KnownBlocks& blocks) {
  return **std::ranges::max_element(blocks, {}, [](const KnownBlock* block) { return block->requested; });
}

bool has_function(const CallSite& site, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      site.frames, [&](const ResolvedFrame* frame) { return contains_any(function_name(*frame), parts); });
}

bool has_file(const CallSite& site, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(site.frames, [&](const ResolvedFrame* frame) {
    return frame->python && contains_any(frame->file, parts);
  });
}

}  // namespace gpumemtrace
