#include "converter/analysis/donation.h"

#include <fmt/core.h>

#include <algorithm>

#include "converter/analysis/frame_text.h"
#include "format/base/values.h"

namespace gpumemtrace {
namespace {

// Those are jitted too, but their caller has no arguments to donate.
bool is_in_jax_operation(const CallSite& site) {
  return std::ranges::any_of(site.frames, [](const ResolvedFrame* frame) {
    return frame->python && contains_any(frame->file, {"/jax/_src/numpy/", "/jax/_src/lax/", "/jax/_src/nn/",
                                                       "/jax/_src/random", "/jax/_src/api.py"});
  });
}

}  // namespace

void diagnose_donation(const Moment& moment, const CallSite& failed_call, const Breakdown& parts,
                       std::vector<Finding>& findings) {
  if (!moment.oom || !moment.failed_in_arena() || is_in_jax_operation(failed_call)) return;
  if (!findings.empty() && findings.front().cause == "oversized_request") return;
  struct Twins {
    uint64_t older = 0, results = 0;
  };
  std::map<uint64_t, Twins> by_size;
  for (const LiveBlock& block : moment.blocks) {
    if (block.heap != moment.oom->heap || block.category == Category::temporaries) continue;
    Twins& twins = by_size[block.requested];
    (block.call->identity == failed_call.identity ? twins.results : twins.older) += block.requested;
  }
  uint64_t results = 0, older = 0;
  for (const auto& [size, twins] : by_size) {
    // More results than there are older buffers have piled up over several calls.
    if (twins.results == 0 || twins.results > twins.older) continue;
    results += twins.results;
    older += twins.older;
  }
  if (results < moment.oom->size) return;

  Finding finding{
      "undonated", results,
      fmt::format(
          "The jitted call at {} has made {} of results, beside {} of older buffers of the same sizes.",
          failed_call.line, format_size(results), format_size(older)),
      "If its results replace its arguments, as new weights do, name those in jax.jit's donate_argnums, so "
      "that their memory is reused."};
  // A larger arena is the smaller change, but only if the results that are still to come would fit in it.
  const bool has_room = older - results <= parts.free.value_or(0);
  const auto place = std::ranges::find_if(findings, [&](const Finding& other) {
    return other.cause != "leak" && (other.cause != "memory_limit" || !has_room);
  });
  findings.insert(place, std::move(finding));
}

}  // namespace gpumemtrace
