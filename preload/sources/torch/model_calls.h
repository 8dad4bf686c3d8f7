// The calls of a model from outside any module, which are a second clock beside the steps.
#pragma once

#include "preload/core/recorder.h"
#include "preload/dumps/activity.h"

namespace gpumemtrace::torch {

// Inside shielded_routine(), between capturing an allocation's origin and recording it. A call is recorded at
// its first allocation.
void look_for_model_call(Recorder& recorder, const dumps::OuterCall& call);

}  // namespace gpumemtrace::torch
