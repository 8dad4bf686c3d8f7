#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <unordered_map>

#include "converter/analysis/holders.h"
#include "converter/export/exporter.h"
#include "converter/views/csv_file.h"

namespace gpumemtrace {
namespace {

constexpr std::string_view kColumns =
    "rank,device,heap,address,bytes,requested_bytes,born_us,freed_us,birth_step,category,module,operator,"
    "shape,dtype,line,holder\n";
constexpr size_t kRowBufferBytes = 1 << 20;
constexpr size_t kMaxCachedCells = 1 << 16;

// The table of lifetimes has only the times of births.
class EventTimes : public EventVisitor {
 public:
  void begin(const RunState& state) override { note(state); }
  void applied(const Event& /*event*/, const RunState& state) override { note(state); }
  void gap(const RunState& /*before*/, const RunState& after) override { note(after); }

  uint64_t of(uint64_t index) const {
    return std::prev(
               std::ranges::upper_bound(changes_.begin() + 1, changes_.end(), index + 1, {}, &Change::events))
        ->time_us;
  }
  void forget_before(uint64_t index) {
    while (changes_.size() > 1 && changes_[1].events <= index) changes_.pop_front();
  }

 private:
  struct Change {
    uint64_t events, time_us;
  };

  void note(const RunState& state) {
    if (changes_.empty() || changes_.back().time_us != state.time_us)
      changes_.push_back({state.events, state.time_us});
  }

  std::deque<Change> changes_;
};

class BlockTableExporter final : public Exporter {
 public:
  BlockTableExporter(OutputFile& file, CallSites& sites) : file_(file), sites_(sites) {
    file.write(kColumns);
  }

  // A block is written in the stretch in which it is let go of, or else at the end.
  uint64_t add(const OpenTrace& trace, const ExportedPart& part) override {
    EventTimes times;
    TableScan scan(trace, part.events, &times);
    Moment survivors{.events = part.events.end};
    uint64_t rows = 0;
    for (uint64_t written_to = part.events.begin; scan.next(); written_to = scan.stretch().end) {
      const LifetimeTable& table = scan.table();
      const Categories categories(table, scan.stretch(), sites_);
      const uint64_t end = scan.stretch().end;
      for (size_t row = 0, born = table.first_born_from(end); row < born; ++row) {
        const BlockLifetime& block = table.blocks[row];
        const bool is_due = block.let_go >= written_to && (block.let_go < end || end == part.events.end);
        if (!is_due || !block.is_listed() || !part.covers(block.device)) continue;
        LiveBlock known{block, &categories.site_of(block), categories.of(row), false, table.label_of(block)};
        if (block.let_go < end) {
          write_row(trace, known, std::to_string(times.of(block.let_go)));
        } else {
          survivors.blocks.push_back(std::move(known));
        }
        ++rows;
      }
      times.forget_before(end);
    }
    take_later_holders(trace, part.events, survivors);
    for (const LiveBlock& block : survivors.blocks) write_row(trace, block, "");
    file_.write(std::exchange(buffer_, {}));
    return rows;
  }

  const char* item_name() const override { return "blocks"; }

 private:
  void write_row(const OpenTrace& trace, const LiveBlock& block, std::string_view freed_us) {
    if (cells_.size() > kMaxCachedCells) cells_.clear();
    const std::string heap = block.device == kHost ? "pinned" : trace.summary().heap(block.heap).name;
    buffer_ +=
        fmt::format("{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}\n", trace.source().rank, block.device,
                    cell(heap), block.address, block.size, block.requested, block.born_us, freed_us,
                    block.birth_step, category_name(block.category), cell(block.label.module_text()),
                    cell(block.call->operator_name), cell(block.label.shape()), cell(block.label.dtype()),
                    cell(block.call->line), cell(block.label.holder_path()));
    if (buffer_.size() >= kRowBufferBytes) file_.write(std::exchange(buffer_, {}));
  }

  // An apostrophe of the text's own gets one too, so that a reader can always take the first away.
  const std::string& cell(const std::string& text) {
    const auto [known, is_new] = cells_.try_emplace(text);
    if (is_new && !text.empty())
      known->second = quoted_cell((text.starts_with('\'') ? "'" : "") + plain_text(text));
    return known->second;
  }

  OutputFile& file_;
  CallSites& sites_;
  std::string buffer_;
  std::unordered_map<std::string, std::string> cells_;  // whose items do not move
};

}  // namespace

std::unique_ptr<Exporter> block_table_exporter(OutputFile& file, CallSites& sites) {
  return std::make_unique<BlockTableExporter>(file, sites);
}

}  // namespace gpumemtrace
