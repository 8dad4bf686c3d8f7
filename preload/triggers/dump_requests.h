// Dumps asked for from outside: by a signal, or by `gpumemtrace dump` through the output folder.
#pragma once

namespace gpumemtrace::triggers {

// At load time. Python then takes the handler for a foreign one, which Lightning's tear-down leaves alone,
// and a signal sent to every process of a job does not kill its launcher.
void install_signal_handler();

// Starts the thread that answers, so that it does not matter what the job's own threads are stuck in.
void watch_dump_requests();

}  // namespace gpumemtrace::triggers
