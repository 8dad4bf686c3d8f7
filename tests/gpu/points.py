"""What only hardware can settle. Each point returns its verdict, or raises to fail."""

import importlib.util
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import harness
from harness import BUILD, COMMAND, MIB, ROOT, Job, events

SIZE = 64 * MIB  # kBytes in runtime_calls.cpp
FIRST = 2 * MIB  # what that program always takes
CANNOT_TELL = 77
TORCH_JOBS = Path(__file__).with_name("torch_jobs.py")

# `observed` answers a question about the machine, where neither answer is a fault of ours.
PASSED, FAILED, OBSERVED, UNCHECKED = "passed", "FAILED", "observed", "not checked"
Verdict = tuple[str, str]


class CannotCheck(Exception):
    pass


@dataclass
class Bench:
    job: Job
    simulated: bool
    devices: int
    oracle_filter: str

    def program(self, name: str) -> Path:
        return BUILD / "programs" / (name + "_simulated" * (self.simulated and name == "runtime_static"))

    def trace(self, *command: object, **settings: Any) -> dict[str, Any]:
        """What `info` says of a fresh trace of the command, with the command's "stdout"."""
        shutil.rmtree(self.job.out, ignore_errors=True)
        result = self.job.run(*command, **settings)
        assert self.job.traces(), "nothing was recorded"
        (process,) = self.job.info()["traces"]
        assert "recording has stopped" not in result.stderr, result.stderr
        return {**process, "stdout": result.stdout}

    def after(self, *actions: str, runtime: str = "static") -> tuple[int, int]:
        """The device bytes and the events that the actions add to a trace."""
        program = self.program(f"runtime_{runtime}")
        before, after = (self.trace(program, *words, "quit", NVML="off") for words in ((), actions))
        held = [process["devices"][0]["current"]["device"] for process in (before, after)]
        return held[1] - held[0], after["events"] - before["events"]

    def ask(self, *question: str) -> list[str]:
        process = self.job.start(self.program("driver_questions"), *question, preload=())
        stdout, stderr = process.communicate(timeout=harness.TIMEOUT)
        if process.returncode == CANNOT_TELL:
            raise CannotCheck(stderr.strip())
        assert process.returncode == 0, stderr
        return str(stdout).split()

    def need_torch(self) -> None:
        if not importlib.util.find_spec("torch"):
            raise CannotCheck(f"{sys.executable} has no PyTorch")

    def need_hardware(self, what: str) -> None:
        if self.simulated:
            raise CannotCheck(f"the simulator has no {what}")


def allocates(action: str, bench: Bench) -> Verdict:
    for runtime in ("static", "shared"):
        added, _ = bench.after(action, runtime=runtime)
        assert added == SIZE, f"{added} of {SIZE} bytes were recorded with the {runtime} runtime"
    return PASSED, "recorded once, with the static and with the shared runtime"


def pinned(bench: Bench) -> Verdict:
    added, new_events = bench.after("host")
    assert new_events > 0, "nothing was recorded"
    assert added == 0, f"{added} bytes were charged to the device"
    return PASSED, "recorded, and not charged to the device"


def reset(bench: Bench) -> Verdict:
    added, _ = bench.after("malloc", "reset")
    assert added <= -FIRST, f"{added + FIRST} bytes outlived the reset"
    return PASSED, "it frees what was allocated"


def nccl(bench: Bench) -> Verdict:
    bench.need_hardware("NCCL")
    bench.need_torch()
    bench.trace(sys.executable, TORCH_JOBS, "nccl", env={"NCCL_SOCKET_IFNAME": "lo"})
    allocations = events(bench.job.convert(), "alloc")
    sizes = [e["size"] for e in allocations if any("libnccl" in f["filename"] for f in e["frames"])]
    assert sizes, "no allocation has libnccl in its stack"
    return PASSED, f"{len(sizes)} allocations of {sum(sizes)} bytes in all"


def pointers(bench: Bench) -> Verdict:
    different = bench.ask("pointers")
    return OBSERVED, "no, not for " + ", ".join(different) if different else "yes"


def self_check(bench: Bench) -> Verdict:
    for runtime in ("static", "shared"):
        bench.trace(bench.program(f"runtime_{runtime}"))
    return PASSED, "the static and the shared runtime start, and their allocations are recorded"


def memory_activity(bench: Bench) -> Verdict:
    kinds = bench.ask("activity")
    if "linear" not in kinds:
        raise CannotCheck("CUPTI reported not even a cuMemAlloc")
    return OBSERVED, ", ".join(f"{kind}: {'yes' if kind in kinds else 'no'}" for kind in ("virtual", "graph"))


def queries_in_capture(bench: Bench) -> Verdict:
    answers = []
    for query in ("cuMemGetInfo", "cuMemPoolGetAttribute", "cuDeviceGetGraphMemAttribute", "cuDeviceGetUuid"):
        result, capture = bench.ask("capture", query)
        safe = result == capture == "0"
        answers.append(f"{query}: " + ("yes" if safe else f"no (error {result}, the capture's {capture})"))
    return OBSERVED, ", ".join(answers)


def traced_capture(bench: Bench) -> Verdict:
    bench.trace(bench.program("runtime_shared"), "capture")
    return PASSED, "the capture survives the hooks and the sampler"


def under_nsys(bench: Bench) -> Verdict:
    bench.need_hardware("support for nsys")
    if not shutil.which("nsys"):
        raise CannotCheck("nsys is not on the PATH")
    preload = f"LD_PRELOAD={harness.LIBRARY}${{LD_PRELOAD:+:$LD_PRELOAD}}"
    traced = ["sh", "-c", f'{preload} exec "$0" malloc', bench.program("runtime_static")]
    process = bench.trace("nsys", "profile", "--force-overwrite=true", "-o", "report", *traced, preload=())
    peak = process["devices"][0]["peak"]["device"]["bytes"]
    assert peak >= FIRST + SIZE, f"only {peak} bytes were recorded"
    return PASSED, f"{peak} bytes recorded, of which {FIRST + SIZE} are the program's"


def beside_profiler(cupti: str, bench: Bench) -> Verdict:
    bench.need_hardware("kernels to profile")
    bench.need_torch()
    process = bench.trace(sys.executable, TORCH_JOBS, "profiler", CUPTI=cupti)
    assert process["devices"][0]["peak"]["allocated"]["bytes"] >= SIZE, "the tensors were not recorded"
    seen = int(process["stdout"].split()[-1])
    if cupti == "off" and not seen:
        alone = bench.job.run(sys.executable, TORCH_JOBS, "profiler", preload=()).stdout
        assert not int(alone.split()[-1]), "the profiler sees the device only without the preload"
        raise CannotCheck("the profiler sees nothing on the device even without the preload")
    return PASSED, f"the job is recorded, and the profiler sees {seen} events on the device"


def nvml(bench: Bench) -> Verdict:
    small, large = (bench.trace(bench.program("runtime_shared"), *words) for words in ((), ["malloc"]))
    before, after = (process["devices"][0]["sample"] for process in (small, large))
    if not (before and after):
        assert "sampling_problem" in large["facts"], "there is no sample, and no reason for that"
        raise CannotCheck(large["facts"]["sampling_problem"])
    if after["remainder"] is None:
        return OBSERVED, "our pid is not listed here, so the remainder is reported as unknown"
    assert before["remainder"] == after["remainder"], f"an allocation moved the remainder: {before}, {after}"
    return PASSED, f"our pid is listed; the remainder is {after['remainder']} bytes, whatever is allocated"


def doctor(bench: Bench) -> Verdict:
    bench.need_torch()
    words = [COMMAND, "doctor", "--json", "--", sys.executable]
    stdout, stderr = bench.job.start(*words, preload=()).communicate(timeout=harness.TIMEOUT)
    assert stdout, stderr
    checks = {check["topic"]: check for check in json.loads(stdout)["checks"]}
    assert checks.get("tracker", {}).get("status") == "ok", [c["text"] for c in checks.values()]
    return PASSED, f"Python {checks['python']['text']}, PyTorch {checks['pytorch']['text']}"


def oracle(bench: Bench) -> Verdict:
    bench.need_torch()
    if not importlib.util.find_spec("pytest"):
        raise CannotCheck(f"{sys.executable} has no pytest")
    report = bench.job.folder / "oracle.xml"
    words = [sys.executable, "-m", "pytest", ROOT / "tests/test_oracle.py", "-q", "-p", "no:cacheprovider"]
    words += [f"--junitxml={report}", f"--basetemp={bench.job.folder / 'pytest'}", "-k", bench.oracle_filter]
    process = bench.job.start(*words, preload=(), env={"REAL_GPUS": str(bench.devices)})
    output = "".join(process.communicate(timeout=harness.TIMEOUT))
    assert process.returncode == 0, output
    cases = list(ElementTree.parse(report).iter("testcase"))
    skipped = [(case.get("name"), skip.get("message")) for case in cases for skip in case.iter("skipped")]
    left_out = "".join(f"\nnot checked: {name}: {reason}" for name, reason in skipped)
    if len(skipped) == len(cases):
        raise CannotCheck("every test was skipped" + left_out)
    return PASSED, f"{len(cases) - len(skipped)} of {len(cases)} selected tests" + left_out


POINTS: dict[str, tuple[str, Callable[[Bench], Verdict]]] = {
    "1a": ("cudaMalloc reaches the driver hooks", partial(allocates, "malloc")),
    "1b": ("cudaMallocHost reaches the driver hooks", pinned),
    "1c": ("cudaDeviceReset reaches the driver hooks", reset),
    "2a": ("cudaGetDriverEntryPoint hands out our hooks", partial(allocates, "entry_point")),
    "2b": (
        "cudaGetDriverEntryPointByVersion hands out our hooks",
        partial(allocates, "entry_point_by_version"),
    ),
    "2c": ("NCCL's buffers are recorded", nccl),
    "3a": ("Do cuGetProcAddress and dlsym give the same pointers?", pointers),
    "3b": ("The runtime's check of the driver accepts our hooks", self_check),
    "4a": ("Does CUPTI's MEMORY2 report virtual and graph memory?", memory_activity),
    "4b": ("Are memory queries safe during a graph capture?", queries_in_capture),
    "4c": ("Tracing leaves a graph capture intact", traced_capture),
    "5a": ("Tracing works under nsys", under_nsys),
    "5b": ("Tracing works beside torch.profiler", partial(beside_profiler, "off")),
    "5c": ("With CUPTI on, a job that uses torch.profiler survives", partial(beside_profiler, "on")),
    "5d": ("NVML's figure for the process reconciles with the trace", nvml),
    "6a": ("The tracker attaches to this machine's PyTorch", doctor),
    "6b": ("Our snapshots equal those of PyTorch's own recorder", oracle),
}
