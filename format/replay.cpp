// Replaying a range of a trace, from the checkpoint before it.
#include <algorithm>

#include "format/checkpoint.h"
#include "format/expansion.h"
#include "format/trace.h"

namespace gpumemtrace {

class Trace::Replay {
 public:
  Replay(const Trace& trace, EventRange range, ReplayVisitor& visitor)
      : trace_(trace), range_(range), visitor_(visitor) {}

  LiveState run() {
    const auto& stretches = trace_.stretches_;
    auto stretch = std::partition_point(stretches.begin() + 1, stretches.end(),
                                        [&](const Stretch& s) { return s.events.begin <= range_.begin; });
    for (--stretch; stretch != stretches.end(); ++stretch) {
      if (ledger_ && stretch->events.begin >= range_.end) break;
      try {
        play(*stretch);
      } catch (const FormatError& error) {
        complain((stretch->file ? stretch->file->path() : trace_.folder_) + ": " + error.what());
      }
    }
    if (!ledger_) throw FormatError(trace_.damage_.back());
    begin_visit();
    return std::move(ledger_->state());
  }

 private:
  void play(const Stretch& stretch) {
    if (stretch.file) {
      SegmentDecoder decoder(*stretch.file);
      resume_from_checkpoint(decoder);
      Batch batch;
      while (decoder.offset() < stretch.bytes && decoder.next()) {
        const std::string_view raw = decoder.decompress();
        if (decoder.header().type != ChunkType::batch) continue;
        batch.decode(raw);
        if (decoder.header().next_event - ledger_->state().events != batch.events.size()) {
          throw FormatError("a chunk does not have the events that it states");
        }
        stored_bytes_ = decoder.offset();
        if (!play(batch)) return;
      }
    } else {
      resume_from({});
    }
    if (&stretch != &trace_.stretches_.back()) return;
    stored_bytes_ = stretch.bytes;
    for (const Batch& batch : trace_.tail_) {
      if (!play(batch)) return;
    }
  }

  void resume_from_checkpoint(SegmentDecoder& decoder) {
    CheckpointReader reader;
    while (decoder.next()) {
      reader.read_part(decoder.decompress(), decoder.offset());
      if (decoder.header().type != ChunkType::checkpoint_end) continue;
      LiveState state = reader.take();
      if (state.events != decoder.header().next_event) break;
      checkpoint_footprint_ = reader.shared_footprint();
      return resume_from(std::move(state));
    }
    throw FormatError("its checkpoint is damaged");
  }

  void resume_from(LiveState checkpoint) {
    if (began_ && checkpoint.events != ledger_->state().events) visitor_.gap(ledger_->state(), checkpoint);
    ledger_.emplace(std::move(checkpoint));
  }

  // False at the end of the range, and at a gap.
  bool play(const Batch& batch) {
    bool continuous = true;
    for_each_record(batch.records, [&](Record type, std::string_view payload) {
      continuous = continuous && ledger_->read(type, payload);
      check_footprint();
    });
    if (!continuous) return false;

    LiveState& state = ledger_->state();
    for (const Event& event : batch.events) {
      if (state.events >= range_.end) return false;
      check_footprint();
      const SiteRef& site = ledger_->site_of(event);
      if (state.events < range_.begin) {
        state.apply(event, site);
        continue;
      }
      begin_visit();
      visitor_.event(event, site, state);
      state.apply(event, site);
      visitor_.applied(event, state);
    }
    return true;
  }

  void check_footprint() const {
    check_expansion(checkpoint_footprint_ + ledger_->footprint(), stored_bytes_);
  }

  void begin_visit() {
    if (!std::exchange(began_, true)) visitor_.begin(ledger_->state());
  }

  void complain(const std::string& complaint) const {
    auto& damage = trace_.damage_;
    if (std::find(damage.begin(), damage.end(), complaint) == damage.end()) damage.push_back(complaint);
  }

  const Trace& trace_;
  EventRange range_;
  ReplayVisitor& visitor_;
  std::optional<Ledger> ledger_;
  uint64_t checkpoint_footprint_ = 0;
  uint64_t stored_bytes_ = 0;  // of this segment, so far
  bool began_ = false;
};

LiveState Trace::replay(EventRange range, ReplayVisitor& visitor) const {
  return Replay(*this, range, visitor).run();
}

}  // namespace gpumemtrace
