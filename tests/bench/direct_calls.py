"""The time that is added where memory comes straight from CUDA, which the built-in recorder cannot see."""

import random
import statistics

from measuring import Worker, figures_of_launches, print_table, spread

ROUNDS = 50
DRIVER_PAIRS = 1000


def seconds_of_step(workers, *step):
    """The untraced job's, and what the traced one added in the same round."""
    rounds = [
        {
            recorder: workers[recorder].call("seconds_of_step", *step)
            for recorder in random.sample([*workers], 2)
        }
        for _ in range(ROUNDS)
    ]
    return (
        statistics.median(turn[None] for turn in rounds),
        statistics.median(turn["ours"] - turn[None] for turn in rounds),
    )


def measure_once(folder):
    """Yields a workload, and its untraced and added seconds for an allocation and its free."""
    native, pooled = (
        {
            recorder: Worker(
                folder / backend / str(recorder),
                recorder,
                env={"PYTORCH_CUDA_ALLOC_CONF": f"backend:{backend}"},
            )
            for recorder in (None, "ours")
        }
        for backend in ("native", "cudaMallocAsync")
    )
    # Only the native backend counts them.
    allocations = native[None].call("allocations_of_step", "transformer")
    yield (
        "cuMemAlloc and cuMemFree, from Python",
        *(seconds / DRIVER_PAIRS for seconds in seconds_of_step(native, "driver_calls", DRIVER_PAIRS)),
    )
    yield (
        "The transformer with backend:cudaMallocAsync",
        *(seconds / allocations for seconds in seconds_of_step(pooled, "transformer")),
    )
    for worker in [*native.values(), *pooled.values()]:
        worker.finish()


def measure(folder, launches):
    print_table(
        ["An allocation and its free", "Untraced, us", "gpumemtrace adds, us"],
        [
            [name, *(spread(column, 1e6) for column in zip(*pairs, strict=True))]
            for name, pairs in figures_of_launches(measure_once, folder, launches).items()
        ],
    )
