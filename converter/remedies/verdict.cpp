#include "converter/remedies/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/frame_text.h"
#include "converter/remedies/choice.h"
#include "converter/traces/snapshot_history.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

// A job can have thousands of variables, and each offer costs replays.
constexpr size_t kMaxReleases = 6;

void keep_largest(const Situation& job, Offers& offers) {
  std::vector<std::pair<uint64_t, Ladder>> by_size;
  for (Ladder& ladder : offers) {
    const uint64_t bytes = bytes_of(job.needed([&](const KnownBlock& block) {
      BlockEdit edit{block.requested};
      ladder.front().edit(block, edit);
      return edit.bytes == 0 || edit.free_at <= job.now;
    }));
    by_size.emplace_back(bytes, std::move(ladder));
  }
  std::ranges::stable_sort(by_size, std::greater(), [](const auto& entry) { return entry.first; });
  offers.clear();
  for (auto& [bytes, ladder] : by_size) {
    if (bytes > 0 && offers.size() < kMaxReleases) offers.push_back(std::move(ladder));
  }
}

Offers gather_offers(const Situation& job, Reading& reading) {
  Offers offers;
  reading.purposes = find_purposes(job);
  reading.follows_plan =
      !job.unborn.empty() && (reading.has(Reading::Purpose::training) ||
                              (*job.request)->site->role == Role::optimizer || (*job.request)->is_backward());
  offer_freezing(job, reading, offers);
  offer_releases(job, reading, offers);
  offer_idle_releases(job, reading, offers);
  keep_largest(job, offers);
  offer_allocator_changes(job, offers);
  offer_room(job, offers);
  offer_no_grad(job, reading, offers);
  offer_autocast_cache(job, offers);
  offer_optimizer_foreach(job, reading, offers);
  offer_bucket_views(job, offers);
  offer_sharding_by_layer(job, offers);
  offer_chunked_loss(job, reading, offers);
  offer_fused_attention(job, offers);
  offer_checkpointing(job, reading, offers);
  offer_less_at_once(job, reading, offers);
  offer_smaller_model(job, reading, offers);
  return offers;
}

void add_caveats(const Situation& job, const Reading& reading, const Outlook& outlook, Verdict& verdict) {
  const auto has = [&](auto holds) { return std::ranges::any_of(job.blocks, holds); };
  const bool has_updated = job.script.step_at(job.now) > 0 ||
                           has([](const KnownBlock& block) { return block->site->role == Role::optimizer; });
  const bool is_loading = job.request && (*job.request)->category == Category::parameters;
  const bool trains = reading.has(Reading::Purpose::training);
  if (is_loading) {
    verdict.caveats.emplace_back("The model was still being made, so the trace cannot tell how large it is.");
  } else if (trains && !has_updated && !outlook.has_precedent) {
    if (!job.planned.knows_state) {
      verdict.caveats.push_back(
          fmt::format("No step had finished, so the trace cannot tell what {}the optimizer's state will add.",
                      job.planned.trained == 0 ? "gradients and " : ""));
    }
    if (reading.coming_logits != 0) {
      verdict.caveats.push_back(fmt::format(
          "The logits are still to come too: {} for each float32 copy. If that runs out, chunk the loss.",
          format_size(reading.coming_logits)));
    }
  }
  if (!job.knows_roles && !job.last_in_call.empty()) {
    verdict.caveats.emplace_back(
        "The trace does not say what its tensors are for, so some remedies could not be looked at. "
        "`gpumemtrace run` records that by default.");
  }
}

// Little is less than the largest request that comes and goes: one more like it would not have fitted.
void judge_headroom(const Situation& job, Verdict& verdict) {
  const ReplayResult& run = job.recorded;
  if (!job.script.capacity || run.failure) return;
  const uint64_t capacity = std::min(*job.script.capacity - std::min(*job.script.capacity, run.peak_outside),
                                     run.limit.value_or(kUnlimited));
  const uint64_t needed =
      run.peak_allocated + job.rank.parts.pending_frees + total_of(job.rank.parts.cache_by_pool).bytes;
  verdict.headroom = capacity - std::min(capacity, needed);
  uint64_t largest = 0;
  for (const KnownBlock& block : job.blocks) {
    if (block.let_go != kNever && block->is_data()) largest = std::max(largest, block.size);
  }
  if (*verdict.headroom < largest) {
    verdict.warnings.push_back(
        fmt::format("Little headroom: {} was left at the peak, and the job makes requests of up to {}.",
                    format_size(*verdict.headroom), format_size(largest)));
  }
  if (run.is_exact() && run.retries > 0) {
    verdict.warnings.push_back(fmt::format(
        "The device was full {} time{}, and PyTorch had to empty its cache to go on, which is slow.",
        run.retries, run.retries == 1 ? "" : "s"));
  }
}

// The first remedy's cause goes first, and a cause keeps its place only with a remedy or as a fact about
// growth or about another device.
void align_oom_findings(const std::vector<Remedy>& remedies, std::vector<Finding>& findings) {
  if (remedies.empty()) return;
  if (!findings.empty() && findings.front().cause == "oversized_request") {
    findings.front().advice = remedies.front().change;
    return;
  }
  std::vector<Finding> aligned;
  const auto has = [&](const std::string& cause) {
    return std::ranges::count(aligned, cause, &Finding::cause) != 0;
  };
  for (const Remedy& remedy : remedies) {
    const bool is_first = aligned.empty();
    const auto known = std::ranges::find(findings, remedy.reason.cause, &Finding::cause);
    // A graph's working set is in use, like any tensor.
    const bool is_cause_too =
        known != findings.end() && remedy.is_enough() && remedy.reason.cause != "graph_pool";
    if (has(remedy.reason.cause) || (!is_first && !is_cause_too)) continue;
    Finding& finding = aligned.emplace_back(known == findings.end() ? remedy.reason : *known);
    finding.advice = remedy.change;
    // A remedy that is not enough may concern only a small part of what is alive.
    if (finding.cause == "live_tensors" && remedy.is_enough()) finding.evidence = remedy.reason.evidence;
  }
  // With a remedy for a leak, the others are mostly parts of that one.
  const bool has_leak_remedy = has("leak");
  for (Finding& finding : findings) {
    if (finding.cause == "leak" ? has_leak_remedy : has(finding.cause)) continue;
    if (finding.cause == "live_tensors") finding.advice = remedies.front().change;
    // A trace without the allocator's controls has a limit that no replay knows of.
    const bool is_limit = finding.cause == "memory_limit";
    if (is_limit || is_any(finding.cause,
                           {"leak", "reference_cycle", "growing_tensors", "live_tensors", "stray_context"}))
      aligned.insert(is_limit ? aligned.begin() : aligned.end(), finding);
  }
  findings = std::move(aligned);
}

void align_peak_findings(const std::vector<Remedy>& remedies, std::vector<Finding>& findings) {
  for (const Remedy& remedy : remedies) {
    if (remedy.name == "empty_cache") {
      findings.push_back(remedy.reason);
      findings.back().evidence += fmt::format(" That adds {} to the peak.", format_size(remedy.saves));
    } else if (remedy.name == "release_held" && std::ranges::count(findings, "leak", &Finding::cause) == 1 &&
               remedy.reason.cause == "leak") {
      std::ranges::find(findings, "leak", &Finding::cause)->advice = remedy.change;
    }
  }
}

}  // namespace

Verdict reach_verdict(const Trace& trace, RankReport& rank, CallSites& sites) {
  Verdict verdict;
  // Only PyTorch's allocator can be replayed, and only while all of its segments are on the device.
  if (rank.moment.failed_in_arena() || rank.moment.allocators().front()->is_arena) return verdict;
  if (!rank.sleeps.empty() || rank.parts.asleep != 0) {
    verdict.caveats.emplace_back("No remedy is priced for a job whose pools sleep.");
    return verdict;
  }
  const bool has_allocator = !rank.moment.segments.empty() || rank.moment.failed_in_nested_heap();
  if (lacks_history(trace.summary())) return verdict;
  if (!has_allocator || rank.moment.is_on_host() || rank.is_plan_search) return verdict;
  const Situation job(trace, rank, sites);
  if (job.blocks.empty()) return verdict;
  if (repeats_oom(job)) rank.shortfall = job.recorded.failure->shortfall;

  Reading reading;
  const Offers offers = gather_offers(job, reading);
  const Outlook outlook(job, reading);
  const Pricer pricer(job, outlook, rank.shortfall);
  if (job.is_oom()) {
    verdict.remedies = choose_for_oom(offers, pricer);
    verdict.still_to_come = pricer.still_to_come();
    add_caveats(job, reading, outlook, verdict);
    // A search by stacks sees only the parts of those.
    if (reading.piles_up_models && !verdict.remedies.empty() &&
        verdict.remedies.front().reason.cause == "leak")
      std::erase_if(rank.findings, [](const Finding& finding) { return finding.cause == "leak"; });
    align_oom_findings(verdict.remedies, rank.findings);
  } else {
    verdict.remedies = choose_for_peak(offers, pricer);
    judge_headroom(job, verdict);
    align_peak_findings(verdict.remedies, rank.findings);
  }
  return verdict;
}

}  // namespace gpumemtrace
