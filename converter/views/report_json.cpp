#include "converter/views/report_json.h"

#include <nlohmann/json.hpp>

#include "converter/output/json_text.h"
#include "converter/output/json_values.h"
#include "converter/views/description.h"
#include "converter/views/holder_table.h"
#include "converter/views/neighbour_view.h"
#include "converter/views/other_memory.h"
#include "converter/views/rank_view.h"
#include "converter/views/verdict_view.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

constexpr size_t kMaxGroups = 50;

json describe_findings(const std::vector<Finding>& findings) {
  json list = json::array();
  for (const Finding& f : findings) {
    list.push_back({{"cause", f.cause}, {"bytes", f.bytes}, {"evidence", f.evidence}, {"advice", f.advice}});
  }
  return list;
}

json describe_cache(const FreeSpace& cache) {
  return {{"bytes", cache.bytes}, {"largest_block", cache.largest}, {"releasable", cache.releasable}};
}

json describe_rank(const RankReport& rank) {
  json out = describe_moment(rank.moment);
  out["trace"] = rank.source.folder.string();
  out["rank"] = rank.source.rank;
  out["name"] = rank.name();
  out["headline"] = headline(rank);
  out["oom"] = rank.failed_call ? describe_site(*rank.failed_call) : json();
  if (const auto& oom = rank.moment.oom) {
    out["oom"]["size"] = oom->size;
    out["oom"]["layer"] = rank.moment.oom_heap.name;
    out["oom"]["host"] = rank.moment.is_on_host();
    out["oom"]["fatal"] = describe_fate(rank.fate);
  }
  out["capacity"] = or_null(rank.parts.capacity);
  for (const DevicePart& part : list_parts(rank)) {
    json& sum = out["parts"][part.key];
    if (part.bytes) sum = *part.bytes + (sum.is_null() ? 0 : sum.get<uint64_t>());
  }
  out["graph_working_set"] = rank.parts.graph_working_set;
  out["neighbours"] = describe_neighbours(rank.parts, kMaxGroups);
  out["libraries"] = rank.parts.libraries;
  out["streams"] = out["pools"] = json::array();
  for (const auto& [id, cache] : rank.parts.cache_by_stream)
    out["streams"].emplace_back(describe_cache(cache))["stream"] = id;
  for (const auto& [id, cache] : rank.parts.cache_by_pool)
    out["pools"].emplace_back(describe_cache(cache))["pool"] = {id.first, id.second};
  for (size_t i = 0; i < kCategoryNames.size(); ++i)
    out["categories"][kCategoryNames[i]] = rank.categories[i];
  out["lines"] = describe_groups(rank.lines, kMaxGroups);
  out["holders"] = describe_holdings(rank.holdings, kMaxGroups);
  out["findings"] = describe_findings(rank.findings);
  out["shortfall"] = or_null(rank.shortfall);
  out["remedies"] = json::array();
  out["pinned"] = rank.moment.pinned_bytes;
  out.update(describe_other_memory(rank, kMaxGroups));
  out["notes"] = rank.notes;
  return out;
}

}  // namespace

json describe_report(const Report& report, const Verdict& verdict) {
  json out = {{"focus", report.focus},
              {"findings", describe_findings(report.findings)},
              {"outlier", nullptr},
              {"doubts", report.doubts}};
  for (const RankReport& rank : report.ranks) out["traces"].push_back(describe_rank(rank));
  out["traces"][report.focus].update(
      {{"remedies", describe_remedies(verdict, report.ranks[report.focus].moment.oom.has_value())},
       {"still_to_come", verdict.still_to_come},
       {"headroom", or_null(verdict.headroom)},
       {"warnings", verdict.warnings},
       {"caveats", verdict.caveats}});
  if (report.outlier) {
    out["outlier"] = {{"index", report.outlier->highest},
                      {"rank", report.ranks[report.outlier->highest].source.rank},
                      {"median_rank", report.ranks[report.outlier->median].source.rank},
                      {"changes", describe_changes(report.outlier_changes)}};
  }
  return out;
}

json describe_groups(const std::vector<BlockGroup>& groups, size_t count) {
  json list = json::array();
  for (size_t i = 0; i < std::min(count, groups.size()); ++i) {
    json& item = list.emplace_back(describe_site(*groups[i].site));
    item["category"] = category_name(groups[i].category);
    item["bytes"] = groups[i].amount.bytes;
    item["blocks"] = groups[i].amount.blocks;
  }
  return list;
}

json describe_site(const CallSite& site) {
  return {{"line", site.line},
          {"source", site.source.empty() ? json() : json(site.source)},
          {"stack", call_path(site)}};
}

json describe_fate(OomFate fate) { return fate == OomFate::unknown ? json() : json(fate == OomFate::fatal); }

json describe_moment(const Moment& moment) {
  json out = {{"device", moment.is_on_host() ? json() : json(moment.device)},
              {"measure", measure_name(moment.measure)},
              {"events", moment.events},
              {"step", step_or_null(moment.step)},
              {"when", moment.step_name}};
  for (const Measure measure : kMeasures) {
    out["bytes"][measure_name(measure)] = moment.is_on_host() ? json() : json(moment.bytes(measure));
  }
  return out;
}

json describe_changes(const std::vector<StackChange>& changes) {
  json list = json::array();
  for (const StackChange& change : changes) {
    json& item = list.emplace_back(describe_site(*change.site));
    item["category"] = category_name(change.category);
    item["change"] = change.bytes();
    item["bytes"] = {change.before.bytes, change.after.bytes};
    item["blocks"] = {change.before.blocks, change.after.blocks};
    item["operator"] = change.site->operator_name;
    item["modules"] = change.modules;
    item["shapes"] = json::array({json(change.shapes_before), json(change.shapes_after)});
  }
  return list;
}

std::string report_json(const Report& report, const Verdict& verdict, const std::vector<std::string>& losses,
                        std::optional<size_t> top) {
  json out = describe_report(report, verdict);
  for (size_t i = 0; i < report.ranks.size(); ++i) {
    json& groups = out["traces"][i]["groups"] = json::array();
    for (const NamedGroup& group : report.ranks[i].groups) {
      if (groups.size() == top) break;
      groups.push_back(
          {{"name", group.name}, {"bytes", group.amount.bytes}, {"blocks", group.amount.blocks}});
    }
  }
  out["losses"] = losses;
  return json_text(out, 2) + "\n";
}

}  // namespace gpumemtrace
