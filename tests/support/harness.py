"""Runs programs under the preload on the simulated device, and reads their traces with the real command."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import simulator
from pickle_rules import load_checked

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build")).resolve()
DOWNLOADS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gpumemtrace"
LIBRARY = BUILD / "lib/libgpumemtrace.so"
COMMAND = BUILD / "bin/gpumemtrace"
REAL_GPUS = int(os.environ.get("REAL_GPUS", 0))  # Set by scripts/gpu-check, to leave the simulator out.
MIB = 1 << 20
TIMEOUT = 180  # Only so that a hang fails; no test asserts a speed.
LAUNCHER_PREFIXES = ("GPUMEMTRACE_", "SLURM_", "OMPI_", "PMI", "PYTORCH_", "RANK", "LOCAL_RANK", "NVTX_")
LAUNCHER_PREFIXES += ("NODE_RANK", "JSM_", "RAY_", "TORCHELASTIC_", "XLA_")


def program(name):
    """A program or plugin in the build's tests/jobs/programs."""
    return BUILD / "tests/jobs/programs" / name


def script(name):
    """The command that runs a script of tests/jobs/pytorch."""
    return [sys.executable, ROOT / "tests/jobs/pytorch" / f"{name}.py"]


def marked_line(path, comment):
    """How a report names the only line of a script that ends with this comment."""
    lines = path.read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return f"{path.name}:{number}"


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def resident_bytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def events(snapshot, action=None, device=0):
    return [e for e in snapshot["device_traces"][device] if action in (None, e["action"])]


def live_blocks(snapshot):
    return [b for s in snapshot["segments"] for b in s["blocks"] if b["state"] != "inactive"]


def python_frames(frames):
    """An instruction that has no line gets 0 from us, and an unsigned -1 from PyTorch."""
    return [
        (f["filename"], f["name"], f["line"] % (2**64 - 1))
        for f in frames
        if f["filename"].endswith((".py", ">"))
    ]


def label_of(block):
    """What the frames before a block's stack say that it is."""
    kinds = ("tensor shape", "tensor name", "in module", "held by")
    return {frame["filename"]: frame["name"] for frame in block["frames"] if frame["filename"] in kinds}


class Job:
    """One test's working folder. Keyword arguments in capitals are GPUMEMTRACE_ settings."""

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "gpumemtrace-out"
        self.processes = []

    def environment(self, env=None, capacity=None, devices=1, preload=(LIBRARY,), pytorch=False, **settings):
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith(LAUNCHER_PREFIXES)
        }
        if not REAL_GPUS:
            variables |= simulator.environment(BUILD, capacity, devices, pytorch)
        variables["LD_PRELOAD"] = ":".join(filter(None, [*map(str, preload), variables.get("LD_PRELOAD")]))
        paths = [ROOT / "preload/python", ROOT / "tests/simulator", ROOT / "tests/jobs/pytorch"]
        if pytorch and not REAL_GPUS:
            paths.append(simulator.PYTHON_SITE)
        variables["PYTHONPATH"] = ":".join(map(str, paths))
        variables["OMP_NUM_THREADS"] = "1"
        settings = {"CHECK_STACKS": "on" if pytorch else "off"} | settings
        variables |= {f"GPUMEMTRACE_{name}": str(value) for name, value in settings.items()}
        return variables | (env or {})

    def start(self, *command, **options):
        """Starts a program in a process group of its own, with pipes to all three streams."""
        options.setdefault("pytorch", sys.executable in command)
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment(**options),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def run(self, *command, status=0, stdin="", **options):
        process = self.start(*command, **options)
        stdout, stderr = process.communicate(stdin, timeout=TIMEOUT)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def command(self, *arguments, status=0):
        """Runs `gpumemtrace`."""
        return self.run(COMMAND, *arguments, status=status, preload=())

    def convert(self, *window, status=0):
        """The checked pickle of the only rank; by default, of all its events."""
        path = self.folder / "converted.pickle"
        path.unlink(missing_ok=True)
        self.command("convert", self.out, "-o", path, *(window or ["--all"]), status=status)
        return load_checked(path)

    def info(self, *arguments, status=0):
        return json.loads(self.command("info", self.out, "--json", *arguments, status=status).stdout)

    def blocks_at_peak(self, trace=None):
        """The rows of `analyze`, for the only rank."""
        self.command("analyze", trace or self.out, "-o", self.folder / "csv")
        csv.field_size_limit(1 << 24)
        (path,) = (self.folder / "csv").glob("**/alive_memory_*.csv")
        with path.open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def dump(self, folder, rank=0):
        """The checked pickle of a dump, once it has appeared by itself."""
        path = self.out / folder / f"rank{rank}_memory_snapshot.pickle"
        wait_until(path.exists, path)
        return load_checked(path)

    def traces(self):
        return sorted((self.out / "traces").glob("*"))

    def wait_for_converters(self):
        wait_until(lambda: not any(self.out.glob("traces/*/queue/[0-9]*")), "the queue of dumps to empty")
