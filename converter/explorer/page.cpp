#include "converter/explorer/page.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>

#include "converter/explorer/assets.h"
#include "converter/explorer/column_pack.h"
#include "converter/explorer/page_trace.h"
#include "converter/output/json_text.h"
#include "converter/output/json_values.h"
#include "converter/output/progress.h"
#include "converter/views/group_table.h"
#include "converter/views/rank_view.h"
#include "converter/views/report_json.h"
#include "converter/views/verdict_view.h"

namespace gpumemtrace {
namespace {

using nlohmann::json;

constexpr size_t kTopGroupsOnPage = 6;
constexpr size_t kOutlinePoints = 30'000;  // of all ranks
constexpr unsigned kMaxReaders = 4;
constexpr uint64_t kEventsWorthOfStacks = 200'000;  // about what a trace's stacks and names take up

// The rank in focus first, then the two that tell of an outlier, then any that ran out, and the rest.
std::vector<size_t> ranks_in_detail(const Report& report, size_t count) {
  std::vector<size_t> places(report.ranks.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, {}, [&](size_t place) {
    const bool is_compared =
        report.outlier && (place == report.outlier->highest || place == report.outlier->median);
    return std::tuple(place != report.focus, !is_compared, !report.ranks[place].ran_out());
  });
  places.resize(std::min(places.size(), count));
  return places;
}

// The rank in focus gives way less than the others, for up to half of the room.
std::vector<PageShare> share_out(const Report& report, const WindowRequest& request,
                                 const PageLimits& limits) {
  const size_t points = std::clamp<size_t>(kOutlinePoints / report.ranks.size(), 16, 250);
  std::vector<PageShare> shares(report.ranks.size(), {.outline_points = points});
  std::vector<std::pair<uint64_t, size_t>> needs;
  for (const size_t place : ranks_in_detail(report, limits.traces)) {
    const RankReport& rank = report.ranks[place];
    const uint64_t events = shown_range(OpenTrace(rank.source), rank, request).size();
    needs.emplace_back(std::min(events, limits.events) + kEventsWorthOfStacks, place);
  }
  uint64_t total = 0;
  for (const auto& [need, place] : needs) total += need;
  const uint64_t room = limits.events + needs.size() * kEventsWorthOfStacks;
  const auto ratio = [](uint64_t part, uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  const uint64_t focus_need = needs.front().first;
  const double focus_part = std::max(ratio(focus_need, total), std::min(0.5, ratio(focus_need, room)));
  for (const auto& [need, place] : needs) {
    const double part =
        place == report.focus ? focus_part : (1 - focus_part) * ratio(need, total - focus_need);
    const auto events = static_cast<uint64_t>(part * static_cast<double>(limits.events));
    shares[place].events = std::max<uint64_t>({events, total <= room ? need - kEventsWorthOfStacks : 0, 1});
    shares[place].bytes = static_cast<uint64_t>(part * static_cast<double>(limits.bytes));
  }
  return shares;
}

std::vector<PageTrace> read_traces(const Report& report, const WindowRequest& request, CallSites& sites,
                                   const PageLimits& limits) {
  const std::vector<PageShare> shares = share_out(report, request, limits);
  std::vector<PageTrace> traces(shares.size());
  std::atomic<size_t> next = 0, done = 0;
  show_traces_done(0, traces.size());
  const auto work = [&] {
    for (size_t i = next++; i < traces.size(); i = next++) {
      traces[i] = PageTrace(report.ranks[i], request, shares[i], sites);
      show_traces_done(++done, traces.size());
    }
  };
  std::vector<std::future<void>> readers(std::clamp(std::thread::hardware_concurrency(), 1U, kMaxReaders));
  for (auto& reader : readers) reader = std::async(std::launch::async | std::launch::deferred, work);
  for (auto& reader : readers) reader.get();
  return traces;
}

json describe_top(const std::vector<NamedGroup>& groups) {
  json list = json::array();
  for (const NamedGroup& group : groups) {
    if (list.size() == kTopGroupsOnPage) break;
    list.push_back({{"name", group.name}, {"bytes", group.amount.bytes}, {"categories", group.categories}});
  }
  return list;
}

// The report keeps its lines' sums by category, also when it has forgotten its blocks.
std::vector<NamedGroup> join_categories(const std::vector<BlockGroup>& lines) {
  std::map<std::string_view, size_t> places;
  std::vector<NamedGroup> groups;
  for (const BlockGroup& line : lines) {
    const auto [place, is_new] = places.try_emplace(line.site->line, groups.size());
    if (is_new) groups.push_back({line.site->line});
    groups[place->second].amount += line.amount;
    groups[place->second].categories[static_cast<size_t>(line.category)] += line.amount.bytes;
  }
  std::ranges::stable_sort(groups, std::greater(),
                           [](const NamedGroup& group) { return group.amount.bytes; });
  return groups;
}

// `MemoryReport` in page/types.d.ts.
json describe_page(const Report& report, const Verdict& verdict, const std::vector<PageTrace>& traces) {
  const RankReport& focus = report.ranks[report.focus];
  json data = describe_report(report, verdict);
  for (size_t i = 0; i < traces.size(); ++i) {
    json& rank = data["traces"][i];
    json kept = traces[i].about;
    for (const char* key : {"name", "rank", "headline", "notes"}) kept[key] = rank[key];
    kept["oom_size"] = report.ranks[i].ran_out() ? rank["oom"]["size"] : json();
    if (i == report.focus) {
      for (const char* key : {"remedies", "warnings", "caveats"}) data[key] = rank[key];
    }
    rank = std::move(kept);
  }
  data["version"] = GPUMEMTRACE_VERSION;
  data["shortfall"] = shortfall_text(focus, verdict);
  data["category_names"] = kCategoryNames;
  const bool has_modules = names_any(focus.modules);
  data["top_key"] = has_modules ? "module" : "line";
  data["top"] = describe_top(has_modules ? focus.modules : join_categories(focus.lines));
  data["parts"] = json::array();
  for (const DevicePart& part : list_parts(focus)) {
    if (!part.name.empty()) data["parts"].push_back({part.name, or_null(part.bytes), part.detail});
  }
  return data;
}

// Only "<" can end a script element or change how it is parsed, and in JSON it occurs only inside strings.
std::string script_text(const json& data) {
  std::string escaped;
  for (const char c : json_text(data)) c == '<' ? escaped += "\\u003c" : escaped += c;
  return escaped;
}

// Each module stands in the page as a data URL, under the name by which the others import it. So no bundler
// is needed.
std::string import_map() {
  json imports;
  for (const auto& [name, text] : page_assets()) {
    if (name.ends_with(".js"))
      imports["#" + std::string(name)] = "data:text/javascript;base64," + base64(text);
  }
  return json{{"imports", imports}}.dump();
}

std::string_view asset_text(std::string_view name) {
  return std::ranges::find(page_assets(), name, &PageAsset::name)->text;
}

}  // namespace

std::string explorer_page(const Report& report, const Verdict& verdict, const WindowRequest& request,
                          CallSites& sites, const PageLimits& limits) {
  const std::vector<PageTrace> traces = read_traces(report, request, sites, limits);
  std::string details;
  for (size_t i = 0; i < traces.size(); ++i) {
    if (!traces[i].detail.empty())
      details +=
          fmt::format("<script type=\"text/plain\" id=\"detail-{}\">{}</script>\n", i, traces[i].detail);
  }
  return fmt::format(fmt::runtime(asset_text("index.html")), fmt::arg("style", asset_text("style.css")),
                     fmt::arg("imports", import_map()),
                     fmt::arg("data", script_text(describe_page(report, verdict, traces))),
                     fmt::arg("details", details));
}

}  // namespace gpumemtrace
