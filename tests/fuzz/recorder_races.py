"""The recorder under ThreadSanitizer. scripts/sanitize builds it and runs this."""

import os
import subprocess

import pytest
from harness import BUILD, ROOT, program

LIBRARY = BUILD / "thread/lib/libgpumemtrace.so"
THREADS = 6


@pytest.mark.parametrize("run", range(int(os.environ.get("RACE_RUNS", 1))))
def test_threads_rotation_steps_and_dumps_do_not_race(job, run):
    assert b"__tsan_write8" in LIBRARY.read_bytes()
    runtime = subprocess.check_output(["g++", "-print-file-name=libtsan.so"], text=True).strip()
    result = job.run(
        program("crowd"),
        THREADS,
        800,
        preload=(runtime, LIBRARY),
        env={"TSAN_OPTIONS": f"suppressions='{ROOT}/tests/fuzz/races.supp'"},
        RING="4MiB",
        EVERY=10,
        KEEP=2,
        LOG="steps",
        CONVERT="off",  # ThreadSanitizer takes the clone() that starts the converter for a fork.
    )
    assert "ThreadSanitizer" not in result.stderr

    (trace,) = job.traces()
    assert not (trace / "segment-00000000.gmt").exists(), "the ring never wrapped"
    folders = " ".join(path.name for path in job.out.iterdir())
    assert all(name in folders for name in ("asked", "region", "signal", "iteration")), folders
    (info,) = job.info()["traces"]
    assert info["devices"][0]["current"]["device"] == sum(range(1000, 1000 + THREADS))
