// A jitted step that returns new weights needs room for the old ones too, unless they are donated.
#pragma once

#include "converter/analysis/diagnosis.h"

namespace gpumemtrace {

// Adds a finding where the call that ran out of XLA's memory was making twins of older buffers.
void diagnose_donation(const Moment& moment, const CallSite& failed_call, const Breakdown& parts,
                       std::vector<Finding>& findings);

}  // namespace gpumemtrace
