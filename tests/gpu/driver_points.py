"""Points about NVIDIA's runtime and driver, which small C++ programs settle."""

from typing import Any

from harness import MIB
from workbench import OBSERVED, PASSED, Bench, CannotCheck, Verdict

SIZE = 64 * MIB  # kBytes in runtime_calls.cpp
FIRST = 2 * MIB  # what that program always takes
PAGE_TABLES = 4 * MIB  # what the driver may take for itself to map an allocation
QUITTING: dict[str, Any] = {
    "STAGING": "disk"
}  # A program that quits would leave its staging in a small /dev/shm.


def after(bench: Bench, *actions: str, runtime: str = "static") -> tuple[int, int]:
    """The device bytes and the events that the actions add to a trace."""
    program = bench.program(f"runtime_{runtime}")
    infos = [bench.trace([program, *words, "quit"], NVML="off", **QUITTING).info for words in ((), actions)]
    held = [info["devices"][0]["current"]["device"] for info in infos]
    return held[1] - held[0], infos[1]["events"] - infos[0]["events"]


def ask(bench: Bench, *question: str) -> list[str]:
    run = bench.start_untraced([bench.program("driver_questions"), *question])
    bench.need_to_work(run)
    return run.text("stdout").split()


def allocates(action: str, bench: Bench) -> Verdict:
    for runtime in ("static", "shared"):
        added, _ = after(bench, action, runtime=runtime)
        assert added == SIZE, f"{added} of {SIZE} bytes were recorded with the {runtime} runtime"
    return PASSED, "recorded once, with the static and with the shared runtime"


def pinned(bench: Bench) -> Verdict:
    added, new_events = after(bench, "host")
    assert new_events > 0, "nothing was recorded"
    assert added == 0, f"{added} bytes were charged to the device"
    return PASSED, "recorded, and not charged to the device"


def reset(bench: Bench) -> Verdict:
    added, _ = after(bench, "malloc", "reset")
    assert added <= -FIRST, f"{added + FIRST} bytes outlived the reset"
    return PASSED, "it frees what was allocated"


def pointers(bench: Bench) -> Verdict:
    different = ask(bench, "pointers")
    return OBSERVED, "no, not for " + ", ".join(different) if different else "yes"


def self_check(bench: Bench) -> Verdict:
    for runtime in ("static", "shared"):
        (device,) = bench.trace([bench.program(f"runtime_{runtime}")]).info["devices"]
        assert device["peak"]["device"]["bytes"] >= FIRST, f"the {runtime} runtime's allocation is missing"
    return PASSED, "the static and the shared runtime start, and their allocations are recorded"


def memory_activity(bench: Bench) -> Verdict:
    kinds = ask(bench, "activity")
    if "linear" not in kinds:
        raise CannotCheck("CUPTI reported not even a cuMemAlloc")
    return OBSERVED, ", ".join(f"{kind}: {'yes' if kind in kinds else 'no'}" for kind in ("virtual", "graph"))


def queries_in_capture(bench: Bench) -> Verdict:
    answers = []
    for query in ("cuMemGetInfo", "cuMemPoolGetAttribute", "cuDeviceGetGraphMemAttribute", "cuDeviceGetUuid"):
        result, capture = ask(bench, "capture", query)
        safe = result == capture == "0"
        answers.append(f"{query}: " + ("yes" if safe else f"no (error {result}, the capture's {capture})"))
    return OBSERVED, ", ".join(answers)


def traced_capture(bench: Bench) -> Verdict:
    bench.trace([bench.program("runtime_shared"), "capture"])
    return PASSED, "the capture survives the hooks and the sampler"


def sampler(bench: Bench) -> Verdict:
    program = bench.program("runtime_shared")
    small, large = (bench.trace([program, *words, "linger"]).info for words in ((), ["malloc"]))
    for info in (small, large):
        if not info["devices"][0]["sample"]:
            assert "sampling_problem" in info["facts"], "there is no sample, and no reason for that"
            raise CannotCheck(info["facts"]["sampling_problem"])
    first, second = (info["devices"][0]["sample"] for info in (small, large))
    if None in (first["remainder"], second["remainder"]):
        return OBSERVED, "our pid is not listed here, so the remainder is reported as unknown"
    moved = second["remainder"] - first["remainder"]
    assert abs(moved) <= PAGE_TABLES, f"an allocation moved the remainder: {first}, {second}"
    return PASSED, f"our pid is listed; the remainder is {first['remainder']} bytes, and moves by {moved}"


def full_device(bench: Bench) -> Verdict:
    run = bench.trace([bench.program("runtime_static"), "fill", "quit"], DUMP_ON="none", **QUITTING)
    request, granted = map(int, run.text("stdout").split())
    oom, held = run.info["oom"], run.info["devices"][0]["current"]["device"]
    assert oom, "the failed call was not recorded"
    assert (oom["count"], oom["size"]) == (1, request), f"one call failed, for {request} bytes, not {oom}"
    assert held == FIRST + granted, f"the driver granted {FIRST + granted} bytes, and {held} were recorded"
    return PASSED, f"one OOM, with {held // MIB} MiB held, and the program got the driver's error"
