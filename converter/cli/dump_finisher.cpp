#include "converter/cli/dump_finisher.h"

#include "converter/output/output_file.h"
#include "converter/views/report_text.h"

namespace gpumemtrace {

namespace fs = std::filesystem;

void DumpFinisher::empty_queue(bool wait) {
  std::error_code absent;
  if (fs::is_empty(ring_ / kQueueFolder, absent) || absent) return;
  // Looking once more after letting go of the lock catches a dump whose own converter found it taken.
  do {
    const std::optional<File> lock = lock_dumps(ring_, wait);
    if (!lock) return;
    for (const QueuedDump& dump : untried_in_queue()) {
      tried_links_.insert(dump.link);
      attempt([&] {
        finish(dump);
        tried_links_.erase(dump.link);
      });
    }
  } while (!untried_in_queue().empty());
}

void DumpFinisher::finish_all(const OpenTrace& ring) {
  ring_source_ = ring.source();
  attempt([&] {
    empty_queue(true);
    if (left_dumps(ring).empty()) return;
    const std::optional<File> lock = lock_dumps(ring_, true);
    for (const LeftDump& dump : left_dumps(ring)) {
      if (tried_markers_.contains(dump.marker.index)) continue;
      attempt([&] {
        Trace::is_trace(dump.saved) ? convert_saved(dump.saved) : convert(ring, dump.marker, dump.saved);
      });
    }
  });
}

std::vector<QueuedDump> DumpFinisher::untried_in_queue() const {
  std::vector<QueuedDump> queue = read_queue(ring_);
  std::erase_if(queue, [&](const QueuedDump& dump) { return tried_links_.contains(dump.link); });
  return queue;
}

void DumpFinisher::finish(const QueuedDump& dump) {
  if (dump.saved) {
    tried_markers_.insert(dump.index);
    if (dump.to_remove) {
      remove_dump(*dump.saved);
    } else if (!is_to_be_removed(dump) && !is_converted(*dump.saved)) {
      convert_saved(*dump.saved);
    }
  }
  fs::remove(dump.link);
}

void DumpFinisher::convert_saved(const fs::path& saved) {
  if (!ring_source_) ring_source_ = source_among_siblings(ring_);
  ListedTrace source(saved);
  source.has_twin = ring_source_->has_twin;
  const OpenTrace dump(source);
  if (!dump.marker()) throw std::runtime_error(saved.string() + ": the end of the dump is missing");
  // First, because the job waits only a moment for it.
  if (dump.marker()->is_of_oom()) summarise_oom(dump, kSummaryName);
  convert(dump, *dump.marker(), saved);
  for (std::string& loss : dump.losses()) result_.losses.push_back(std::move(loss));
}

void DumpFinisher::summarise_oom(const fs::path& saved, const char* name) {
  attempt([&] { summarise_oom(OpenTrace(ListedTrace(saved)), name); });
}

void DumpFinisher::summarise_oom(const OpenTrace& dump, const char* name) {
  const fs::path path = dump.source().folder / name;
  try {
    if (fs::exists(path)) return;
    OutputFile file(path);
    CallSites sites(symbolizer_);
    RankReport rank(dump, {}, sites);
    if (!rank.moment.oom) throw std::runtime_error(dump.folder() + " is not the dump of an OOM");
    const Verdict verdict = reach_verdict(dump, rank, sites);
    file.write(oom_summary(rank, verdict));
    file.publish_unless_taken();  // the converter that has the queue may have been quicker
  } catch (const std::runtime_error& error) {
    result_.errors.push_back(std::string("an OOM dump stays without its summary: ") + error.what());
  }
}

void DumpFinisher::convert(const OpenTrace& trace, const DumpMarker& marker, const fs::path& saved) {
  const std::string name = pickle_name(trace.source());
  write_pickle(trace, dump_window(trace, marker), marker, saved.parent_path() / name, extras_, symbolizer_,
               result_);
  mark_converted(saved, name);
}

void DumpFinisher::attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    result_.errors.push_back(std::string("a dump stays without its pickle: ") + error.what());
  }
}

}  // namespace gpumemtrace
