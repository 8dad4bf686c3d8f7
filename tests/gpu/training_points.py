"""What users rely on first: the same results, a true account of a full device, true totals and a low cost."""

import math
import random
import select
import statistics
import time
from collections.abc import Mapping, Sequence

from harness import MIB, events, python_frames
from meaning_points import JOB, VARIABLES
from pickle_rules import load_checked
from trace_checks import counts_steps, equals_allocator
from workbench import OBSERVED, PASSED, Bench, CannotCheck, OutOfTime, Run, Verdict, python_job

# Pools grow by 32 MiB, and page tables cost a little. A miss or a double count is a whole GiB.
NVML_TOLERANCE = 64 * MIB
TIMED_ROUNDS = 25
TIMING_MARGIN = 0.1  # of an untraced step: two processes that do the same can differ by nearly that


def same_losses(bench: Bench) -> Verdict:
    bench.need_packages("torch")
    return judge_losses(*bench.compare(JOB, controls=2, env=VARIABLES))


def judge_losses(traced: Run, first: Run, second: Run) -> Verdict:
    summary = f"{equals_allocator(traced)}; {counts_steps(traced)}"
    ours, theirs, again = (
        [run.result[key] for key in ("losses", "weights")] for run in (traced, first, second)
    )
    if theirs != again:
        raise CannotCheck(f"two untraced runs differ, so the job is not deterministic here; {summary}")
    assert ours == theirs, f"the losses or the weights differ.\ntraced: {ours}\nuntraced: {theirs}"
    memory, usual, usual_again = (run.result["allocator"] for run in (traced, first, second))
    assert memory == usual or usual != usual_again, f"tracing changed PyTorch's memory: {memory}, not {usual}"
    losses = [float.fromhex(loss) for loss in theirs[0]]
    if not (all(map(math.isfinite, losses)) and losses[-1] < losses[0]):
        raise CannotCheck(f"the loss did not fall, so its being equal says nothing; {summary}")
    return PASSED, f"all losses ({losses[0]:.3f} to {losses[-1]:.3f}) and weights are bit-equal; {summary}"


def out_of_memory(allocator: str, bench: Bench) -> Verdict:
    bench.need_packages("torch")
    job = python_job("torch_jobs", "fill_device")
    return judge_oom(bench.trace(job, status=1, env={"PYTORCH_CUDA_ALLOC_CONF": allocator}))


def judge_oom(run: Run) -> Verdict:
    request, oom = run.result["request"], run.info["oom"]
    assert oom, "the OOM was not recorded"
    assert (oom["count"], oom["size"]) == (1, request), f"one request failed, for {request} bytes, not {oom}"
    summary = equals_allocator(run)

    while not (dumps := list(run.out.glob("iteration_*_oom/*.pickle"))):
        if time.monotonic() > run.bench.deadline:
            raise OutOfTime("no pickle of the OOM appeared")
        time.sleep(0.1)
    failures = events(load_checked(dumps[0]), "oom")
    stacks = [[name for _, name, _ in python_frames(event["frames"])] for event in failures]
    assert len(stacks) == 1 and "fill_device" in stacks[0], f"the dump's failed requests are from {stacks}"

    causes = [finding["cause"] for finding in run.ask("report")["traces"][0]["findings"]]
    if run.result["allocator"]["allocated"] > 0.8 * run.result["capacity"]:  # Otherwise the GPU is shared.
        assert causes[:1] == ["live_tensors"], f"tensors fill the device, but the report blames {causes}"
    printed = "was" if "Likely cause" in run.text("stderr") else "was not"
    return (
        PASSED,
        f"dumped and blamed on {', '.join(causes)}, which {printed} printed before the exit; {summary}",
    )


def totals(cupti: str, bench: Bench) -> Verdict:
    bench.need_packages("torch")
    run = bench.trace(python_job("every_route"), CUPTI=cupti)
    verdict, detail = judge_totals(run)
    if any("cupti" in notice.lower() for notice in run.info["notices"]):
        raise CannotCheck(f"the totals agree, but without CUPTI, {detail}")
    return verdict, detail


def judge_totals(run: Run) -> Verdict:
    if problem := run.result.get("problem"):
        raise CannotCheck(problem)
    lines = [f"by NVML's figure for {run.result['scope']}, in MiB taken and given back:"]
    wrong = []
    for route, rounds in run.result["routes"].items():
        if isinstance(rounds, str):
            lines.append(f"not checked: {route}: {rounds}")
            continue
        # The median forgives one round in which another process or the driver moved the figure.
        theirs = changes(rounds)
        ours = changes(
            [[run.held(f"{route}/{i}/{moment}")["device"] for moment in range(3)] for i in range(len(rounds))]
        )
        figures = [" and ".join(f"{change / MIB:.0f}" for change in pair) for pair in (theirs, ours)]
        lines.append(f"{route}: NVML {figures[0]}, the trace {figures[1]}")
        if any(abs(mine - their) > NVML_TOLERANCE for mine, their in zip(ours, theirs, strict=True)):
            wrong.append(route)
        if route == "PyTorch" and theirs[0] < NVML_TOLERANCE:
            raise CannotCheck("NVML's figure does not follow this process's tensors")
    if wrong and run.result["drift"] > NVML_TOLERANCE:
        raise CannotCheck("\n".join(["other processes moved the device's figure", *lines]))
    sample = run.info["devices"][0]["sample"]
    lines.append(f"the trace's own last sample: {sample}")
    lines += [f"notice: {notice}" for notice in run.info["notices"]]
    assert not wrong, "\n".join([f"the totals differ for: {', '.join(wrong)}", *lines])
    assert sample or "sampling_problem" in run.info["facts"], "there is no sample, and no reason for that"
    assert not sample or (sample["remainder"] or 0) >= 0, f"more is traced than the driver counts: {sample}"
    return PASSED, "\n".join(lines)


def changes(rounds: Sequence[Sequence[int]]) -> tuple[float, float]:
    """From readings before, with and after an allocation: what was taken, and what was given back."""
    taken = statistics.median(held - before for before, held, _ in rounds)
    return taken, statistics.median(held - after for _, held, after in rounds)


def overhead(bench: Bench) -> Verdict:
    """The processes take turns, a step each, so that all see the same clocks and the same noise."""
    bench.need_packages("torch")
    job = python_job("timed_steps")
    runs = {
        "untraced": bench.start_untraced(job, piped=True),
        "again": bench.start_untraced(job, piped=True),
        "built-in": bench.start_untraced([*job, "built-in"], piped=True),
        "gpumemtrace": bench.start("traced", job, piped=True),
    }

    def seconds(name: str, workload: str) -> float:
        process = runs[name].process
        assert process.stdin and process.stdout
        try:
            print(workload, file=process.stdin, flush=True)
        except BrokenPipeError:
            answered = False
        else:
            answered = bool(
                select.select([process.stdout], [], [], max(0, bench.deadline - time.monotonic()))[0]
            )
        if answered and (line := process.stdout.readline()):
            return float(line)
        trouble = f"the {name} job {runs[name].trouble()}"
        raise (AssertionError if name == "gpumemtrace" and process.poll() is not None else CannotCheck)(
            trouble
        )

    times: dict[str, dict[str, list[float]]] = {}
    for workload in ("small", "large"):
        for name in runs:
            seconds(name, workload)  # It builds the model and warms up.
        times[workload] = {name: [] for name in runs}
        for _ in range(TIMED_ROUNDS):
            for name in random.sample(list(runs), len(runs)):
                times[workload][name].append(seconds(name, workload))
    traced = runs["gpumemtrace"]
    traced.process.communicate("quit\n")
    assert not (trouble := traced.trouble()), f"only when traced, the job {trouble}"
    traced.assert_complete()  # A recorder that has stopped is cheap.
    recorded, made = traced.info["events"], traced.result["allocator"]["allocations"]
    assert recorded >= made, f"only {recorded} events were recorded for {made} allocations"
    return judge_overhead(times)


def judge_overhead(times: Mapping[str, Mapping[str, Sequence[float]]]) -> Verdict:
    lines, is_slower, is_faster = [], False, False
    for workload, steps in times.items():
        step = statistics.median(steps["untraced"])
        noise, theirs, ours = (
            statistics.median(a - b for a, b in zip(steps[name], steps["untraced"], strict=True)) / step
            for name in ("again", "built-in", "gpumemtrace")
        )
        lines.append(
            f"{workload} transformer: a step takes {step * 1000:.2f} ms; the built-in recorder adds "
            f"{theirs:.1%}, gpumemtrace {ours:.1%}, and a second untraced process {noise:.1%}"
        )
        is_slower |= ours > theirs + abs(noise) + TIMING_MARGIN
        is_faster |= ours < theirs - abs(noise) and theirs > TIMING_MARGIN
    assert not is_slower, "\n".join(["tracing costs more than the built-in recorder", *lines])
    if is_faster:
        return PASSED, "\n".join(lines)
    return OBSERVED, "\n".join(["the two recorders cannot be told apart within the noise", *lines])
