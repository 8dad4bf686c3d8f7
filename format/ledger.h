// Turns a stream of records into a live state.
#pragma once

#include "format/definitions.h"
#include "format/live_state.h"

namespace gpumemtrace {

class Ledger {
 public:
  explicit Ledger(LiveState start = {}) : state_(std::move(start)) {}

  // Takes any record but an event. False for an epoch that does not follow on from this state, because
  // events were lost: only a checkpoint leads past it.
  bool read(Record type, std::string_view payload);
  void apply(const Event& event) { state_.apply(event, site_of(event)); }

  const SiteRef& site_of(const Event& event) const { return definitions_.site(event.site); }
  LiveState& state() { return state_; }
  // For check_expansion(). Leaves out the definitions and texts of the state that it started from.
  uint64_t footprint() const;

 private:
  DefinitionReader definitions_;
  LiveState state_;
  uint64_t fact_bytes_ = 0;
};

}  // namespace gpumemtrace
