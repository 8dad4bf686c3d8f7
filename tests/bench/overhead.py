"""The time that each recorder adds to an allocation and its free."""

import random
import statistics
from collections import defaultdict

from measuring import Worker, print_table, ratios, spread

WORKLOADS = ["transformer", "llama", "inductor", "new_lengths", "decoding", "deep_loop", "four_threads"]
STACKS = ["all", "python"]
UNTRACED, CONTROL = (None, "all"), (None, "python")
MODES = [UNTRACED, CONTROL, *((recorder, stacks) for recorder in ("built-in", "ours") for stacks in STACKS)]
NO_CONTEXT = ("no context", "all")
MODES.append(NO_CONTEXT)
WARM_UP_EVENTS = 120_000  # Enough to fill either recorder's buffer once.
ROUNDS = 50


def take_turns(workers, workload):
    """Per allocation: the untraced job's seconds, and what each other job added in the same round."""
    for worker in workers.values():
        worker.send("run_for", workload, WARM_UP_EVENTS)
    for worker in workers.values():
        worker.call("allocations")
    rounds = [
        {
            mode: workers[mode].call("seconds_per_allocation", workload)
            for mode in random.sample(MODES, len(MODES))
        }
        for _ in range(ROUNDS)
    ]
    added = {mode: statistics.median(turn[mode] - turn[UNTRACED] for turn in rounds) for mode in MODES}
    return added | {UNTRACED: statistics.median(turn[UNTRACED] for turn in rounds)}


def measure(folder, launches):
    seconds = defaultdict(list)
    for launch in range(launches):
        workers = {mode: Worker(folder / f"{launch}-{number}", *mode) for number, mode in enumerate(MODES)}
        for workload in WORKLOADS:
            for mode, figure in take_turns(workers, workload).items():
                seconds[workload, mode].append(figure)
        for worker in workers.values():
            worker.finish()

    rows = []
    for workload in WORKLOADS:
        for stacks in STACKS:
            theirs, ours = (seconds[workload, (recorder, stacks)] for recorder in ("built-in", "ours"))
            rows.append(
                [workload, stacks, spread(theirs, 1e6), spread(ours, 1e6), spread(ratios(ours, theirs))]
            )
    print_table(["Workload", "Stacks", "Built-in adds, us", "gpumemtrace adds, us", "Ratio"], rows)
    print_table(
        ["Workload", "gpumemtrace adds, us", "With CONTEXT=off, us"],
        [
            [name, *(spread(seconds[name, mode], 1e6) for mode in (("ours", "all"), NO_CONTEXT))]
            for name in WORKLOADS
        ],
    )
    print_table(
        ["Workload", "Untraced, us per allocation", "A second untraced job adds, us", "gpumemtrace adds, %"],
        [
            [
                name,
                *(spread(seconds[name, mode], 1e6) for mode in (UNTRACED, CONTROL)),
                spread(ratios(seconds[name, ("ours", "all")], seconds[name, UNTRACED]), 100),
            ]
            for name in WORKLOADS
        ],
    )
