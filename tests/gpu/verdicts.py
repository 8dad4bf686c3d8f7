"""Runs the points and prints a verdict for each. scripts/gpu-check starts it, with the kit as BUILD_DIR."""

import argparse
import contextlib
import ctypes
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from pathlib import Path

import harness
from points import FAILED, POINTS, UNCHECKED, Bench, CannotCheck, Verdict, oracle

SECONDS_IN_ALL = 540
SECONDS_PER_PROCESS = (
    60  # so that one hang leaves time for the other points; the oracle may take what is left
)
SIMULATED = "This ran on the SIMULATOR. It tests this script and proves nothing about hardware."


def describe_machine(job: harness.Job, simulated: bool) -> int:
    """Prints the card and the driver, and returns the number of devices."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"gpu-check: no usable NVIDIA GPU, so nothing was checked: {error}")
    if hasattr(driver, "cudasim_device_bytes") and not simulated:
        sys.exit("gpu-check: libcuda.so.1 is the simulator, which needs --simulator; nothing was checked")
    count = ctypes.c_int()
    if (failure := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) or not count.value:
        sys.exit(f"gpu-check: no usable NVIDIA GPU, so nothing was checked: CUDA error {failure}")

    stdout, stderr = job.start(harness.COMMAND, "doctor", "--json", preload=()).communicate()
    if not stdout:
        sys.exit(f"gpu-check: the kit does not run on this machine: {stderr.strip()}")
    for check in json.loads(stdout)["checks"]:
        if check["topic"] in ("driver", "glibc") or check["status"] != "ok":
            print(f"{check['topic']}: {check['text']}")
    return count.value


def judge(number: str, bench: Bench, deadline: float) -> Verdict:
    point = POINTS[number][1]
    left = deadline - time.monotonic()
    if left <= 0:
        return FAILED, "no time was left for it"
    harness.TIMEOUT = math.ceil(left if point is oracle else min(left, SECONDS_PER_PROCESS))
    try:
        return point(bench)
    except CannotCheck as reason:
        return UNCHECKED, str(reason)
    except subprocess.TimeoutExpired as error:
        return FAILED, f"{error.cmd[0]} did not end within {error.timeout:.0f} s"
    except Exception as error:
        return FAILED, str(error).strip()[-3000:] if isinstance(error, AssertionError) else repr(error)
    finally:
        for process in bench.job.processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def main(options: argparse.Namespace) -> int:
    deadline = time.monotonic() + SECONDS_IN_ALL
    wanted = options.only.split(",") if options.only else list(POINTS)
    if unknown := [name for name in wanted if not any(name in (n, n[0]) for n in POINTS)]:
        sys.exit(f"gpu-check: --only takes {', '.join(POINTS)} or their digits, not {unknown[0]!r}")
    if options.simulator:
        print(SIMULATED)
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        job = harness.Job(Path(folder))
        bench = Bench(job, options.simulator, describe_machine(job, options.simulator), options.oracle)
        print()
        for number, (title, _) in POINTS.items():
            is_wanted = number in wanted or number[0] in wanted
            verdict, detail = (
                judge(number, bench, deadline) if is_wanted else (UNCHECKED, "left out by --only")
            )
            tally[verdict] += 1
            print(f"{number} {verdict:<12}{title}\n{textwrap.indent(detail, ' ' * 17)}", flush=True)
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in sorted(tally.items())))
    if options.simulator:
        print(SIMULATED)
    return 1 if tally[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main(argparse.Namespace(**json.loads(sys.argv[1]))))
