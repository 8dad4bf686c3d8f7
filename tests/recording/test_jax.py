"""XLA's allocator in unmodified JAX programs, against its own memory_stats()."""

import csv
import importlib.metadata
import importlib.util
import json
import re
import shutil
import struct
import sys
from pathlib import Path

import pytest
from harness import MIB, ROOT, events, live_blocks, marked_line

JOBS = ROOT / "tests/jobs/heaps/jax_jobs.py"
CAPACITY = 1024 * MIB


def run(job, name, status=0, **options):
    """Returns each device's statistics, and stderr."""
    result = job.run(sys.executable, JOBS, name, status=status, capacity=CAPACITY, **options)
    return json.loads(result.stdout or "null"), result.stderr


def report(job, *options):
    return json.loads(job.command("report", job.out, "--json", *options).stdout)["traces"][0]


def bytes_by_line(found):
    return {(row["line"].split(" ")[0], row["category"]): row["bytes"] for row in found["lines"]}


def line(comment):
    return marked_line(JOBS, comment)


def assert_equal_to_statistics(trace, snapshot, statistics):
    for device, books in zip(trace["devices"], statistics, strict=True):
        assert device["current"]["allocated"] == books["bytes_in_use"]
        assert device["peak"]["allocated"]["bytes"] == books["peak_bytes_in_use"]
        assert device["current"]["reserved"] == books["pool_bytes"]
        assert device["peak"]["device"]["bytes"] == books["device_peak"]
        assert len(events(snapshot, "alloc", device["device"])) == books["num_allocs"]
    assert sum(b["size"] for b in live_blocks(snapshot)) == sum(books["bytes_in_use"] for books in statistics)


def test_a_training_loop_that_leaks(job):
    statistics, _ = run(job, "train", STEP_ON="python:jax.profiler.StepTraceAnnotation.__init__")
    (trace,) = job.info()["traces"]
    assert_equal_to_statistics(trace, job.convert(), statistics)
    assert trace["layers"] == ["xla", "cuda"]
    assert trace["facts"]["jax_version"] == importlib.metadata.version("jaxlib")
    assert [step["number"] for step in trace["steps"]] == list(range(12))
    assert trace["contexts"][0]["line"].startswith("jax_jobs.py:")

    found = report(job)
    (books,) = statistics
    assert found["parts"]["live_tensors"] == books["peak_bytes_in_use"]
    assert found["parts"]["arena"] == books["pool_bytes"] - books["peak_bytes_in_use"]
    lines = bytes_by_line(found)
    assert lines[line("the batch"), "other"] == 16 * MIB
    assert lines[line("the update"), "other"] == 4 * 4 * MIB  # the old weights and the new
    assert lines[line("the update"), "temporaries"] >= 16 * MIB  # at least one activation
    (leak,) = found["findings"]
    assert leak["evidence"].startswith(f"A leak: buffers from {line('the leak')} (train) grow by")

    (device,) = json.loads(job.command("watch", job.out, "--once", "--json").stdout)["traces"][0]["devices"]
    assert (device["live"], device["reserved"]) == (books["bytes_in_use"], books["pool_bytes"])
    assert device["recent_peak"] == books["peak_bytes_in_use"]
    assert sum(group["bytes"] for group in device["groups"]) == books["bytes_in_use"]
    rows = list(csv.DictReader(job.command("export", job.out, "-o", "/dev/stdout").stdout.splitlines()))
    rows = [row for row in rows if row["device"] == "0"]
    assert [row["heap"] for row in rows] == ["xla"] * books["num_allocs"]
    assert sum(int(row["bytes"]) for row in rows if not row["freed_us"]) == books["bytes_in_use"]

    page = job.folder / "report.html"
    texts = [
        job.command("report", job.out, "--html", page).stdout + job.command("report", job.out).stdout,
        job.command("leaks", job.out).stdout,
        job.command("diff", f"{job.out}:step=3", ":step=9").stdout,
    ]
    assert "unused in XLA's arena" in texts[0] and "unused in XLA's arena" in page.read_text()
    for text in texts:
        assert line("the leak") in text
        assert not re.search("torch|tensor", text, re.IGNORECASE)


def test_blocks_that_xlas_own_threads_allocate_have_the_callers_line(job):
    statistics, _ = run(job, "shard", devices=2, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    (trace,) = job.info()["traces"]
    snapshot = job.convert()
    assert_equal_to_statistics(trace, snapshot, statistics)
    for device in (0, 1):
        doubled = [event for event in events(snapshot, "alloc", device) if event["size"] == 8 * MIB]
        assert len(doubled) == 3
        assert int(trace["facts"]["pid"]) not in [event["thread"] for event in doubled]
        for size, comment in [(8 * MIB, "doubled"), (2 * MIB, "halved"), (4 * MIB, "the shards")]:
            assert {
                f"jax_jobs.py:{frame['line']}"
                for event in events(snapshot, "alloc", device)
                for frame in event["frames"]
                if event["size"] == size and frame["name"] == "shard"
            } == {line(comment)}


def test_an_oom_shows_the_live_buffers(job):
    _, stderr = run(job, "outgrow", status=1, env={"XLA_CLIENT_MEM_FRACTION": "0.75"})
    assert "RESOURCE_EXHAUSTED" in stderr
    job.wait_for_converters()
    found = report(job)
    assert (
        found["headline"] == f"out of memory on device 0: {line('the last')} (outgrow) asked for 192.00 MiB"
    )
    assert (found["oom"]["layer"], found["oom"]["fatal"]) == ("xla", True)
    assert bytes_by_line(found)[line("the first"), "other"] == 5 * 120 * MIB
    assert "XLA_CLIENT_MEM_FRACTION=0.95" in found["findings"][0]["advice"]
    assert "undonated" not in [finding["cause"] for finding in found["findings"]]
    assert [event["size"] for event in events(job.convert(), "oom")] == [192 * MIB]


@pytest.mark.long
@pytest.mark.parametrize(
    ("fraction", "causes"), [("0.75", ["undonated", "memory_limit"]), ("0.95", ["undonated"])]
)
def test_a_step_that_does_not_donate(job, fraction, causes):
    """No arena would be large enough, and one of 0.95 cannot be raised."""
    run(job, "replace", status=1, env={"XLA_CLIENT_MEM_FRACTION": fraction})
    findings = report(job)["findings"]
    assert [finding["cause"] for finding in findings] == [*causes, "live_tensors"]
    assert line("the step") in findings[0]["evidence"] and "640.00 MiB of older" in findings[0]["evidence"]


@pytest.mark.long
def test_a_larger_fraction_mends_that_oom(job):
    run(job, "outgrow", env={"XLA_CLIENT_MEM_FRACTION": "0.95"})
    assert job.info()["traces"][0]["oom"] is None


@pytest.mark.long
@pytest.mark.parametrize("preallocate", ["true", "false"])
def test_an_arena_that_grows(job, preallocate):
    """Newer releases map more memory at its end, so that a buffer can lie across two mappings."""
    statistics, _ = run(job, "grow", env={"XLA_PYTHON_CLIENT_PREALLOCATE": preallocate})
    assert_equal_to_statistics(job.info()["traces"][0], job.convert(), statistics)
    parts, (books,) = report(job, "--peak")["parts"], statistics
    assert parts["live_tensors"] + parts["arena"] == books["pool_bytes"]


@pytest.mark.long
def test_pytorch_runs_out_beside_the_arena(job):
    (books,), _ = run(job, "beside_torch", status=1)
    (trace,) = job.info()["traces"]
    assert trace["layers"] == ["torch", "xla", "cuda"]
    assert trace["devices"][0]["peak"]["device"]["bytes"] == books["device_peak"]
    job.wait_for_converters()
    found = report(job, "--oom")
    assert bytes_by_line(found) == {
        (line("of PyTorch"), "other"): 100 * MIB,
        (line("of JAX"), "other"): 16 * MIB,
    }
    assert found["parts"]["arena"] == books["pool_bytes"] - books["bytes_in_use"]
    assert found["findings"][0]["cause"] == "arena"
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in found["remedies"][0]["change"]
    assert json.loads(job.command("whatif", job.out, "--json").stdout)["traces"][0]["exact"]
    assert [block["size"] for block in live_blocks(job.convert("--all", "--layers", "torch"))] == [100 * MIB]


def hide_symbol_table(path):
    with path.open("r+b") as file:
        offset, entry_size, count = struct.unpack_from("<Q10xHH", file.read(64), 40)
        for header in range(offset, offset + count * entry_size, entry_size):
            file.seek(header + 4)
            if file.read(4) == struct.pack("<I", 2):  # SHT_SYMTAB
                file.seek(header + 4)
                file.write(bytes(4))


@pytest.mark.long
def test_a_stripped_plugin_gives_the_arena_and_says_so(job):
    copy = job.folder / "packages/jax_plugins/xla_cuda13"
    shutil.copytree(Path(importlib.util.find_spec("jax_plugins.xla_cuda13").origin).parent, copy)
    hide_symbol_table(copy / "xla_cuda_plugin.so")
    paths = f"{job.folder / 'packages'}:{job.environment(pytorch=True)['PYTHONPATH']}"
    (books,), stderr = run(job, "train", env={"PYTHONPATH": paths})
    assert "xla_cuda_plugin.so is stripped or of an unknown version" in stderr
    (trace,) = job.info()["traces"]
    assert trace["layers"] == ["cuda"]
    assert "arena is recorded as a whole" in " ".join(trace["notices"])
    assert [block["size"] for block in live_blocks(job.convert())] == [books["pool_bytes"]]
    shutil.rmtree(copy)
