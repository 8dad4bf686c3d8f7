// Replaying a range of a trace, from the checkpoint before it.
#include <algorithm>

#include "format/checkpoint.h"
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
      resume_from(read_checkpoint(decoder));
      Batch batch;
      while (decoder.offset() < stretch.bytes && decoder.next()) {
        const std::string_view raw = decoder.decompress();
        if (decoder.header().type != ChunkType::batch) continue;
        batch.decode(raw);
        if (!play(batch)) return;
      }
    } else {
      resume_from({});
    }
    if (&stretch != &trace_.stretches_.back()) return;
    for (const Batch& batch : trace_.tail_) {
      if (!play(batch)) return;
    }
  }

  static LiveState read_checkpoint(SegmentDecoder& decoder) {
    CheckpointReader reader;
    while (decoder.next()) {
      reader.read_part(decoder.decompress());
      if (decoder.header().type != ChunkType::checkpoint_end) continue;
      LiveState state = reader.take();
      if (state.events != decoder.header().next_event) break;
      return state;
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
    });
    if (!continuous) return false;

    LiveState& state = ledger_->state();
    for (const Event& event : batch.events) {
      if (state.events >= range_.end) return false;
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
  bool began_ = false;
};

LiveState Trace::replay(EventRange range, ReplayVisitor& visitor) const {
  return Replay(*this, range, visitor).run();
}

}  // namespace gpumemtrace
