"""Pinned memory, contexts, exports and sleeping pools, against PyTorch's and the simulator's own books."""

import csv
import json
import sys

import pytest
from cuda_books import owner, plugin
from harness import LIBRARY, MIB, ROOT, Job, live_blocks, marked_line

JOBS = ROOT / "tests/jobs/heaps/torch_jobs.py"
CONTEXT = 100 * MIB


def line(comment):
    return marked_line(JOBS, comment)


def place(row):
    return row["line"].split(" ")[0]


def report(job, *options):
    return json.loads(job.command("report", job.out, "--json", *options).stdout)["traces"][0]


def watched(job):
    return json.loads(job.command("watch", job.out, "--once", "--json", "--by", "line").stdout)["traces"][0]


def exported(job):
    """The rows of the blocks that are alive at the end, and the remarks."""
    result = job.command("export", job.out, "-o", "/dev/stdout")
    return [row for row in csv.DictReader(result.stdout.splitlines()) if not row["freed_us"]], result.stderr


class Recorded:
    """One process does three jobs, because PyTorch is slow to import."""

    def __init__(self, folder):
        self.job = Job(folder)
        options = {"devices": 3, "env": {"CUDASIM_CONTEXT_BYTES": str(CONTEXT)}}
        self.books = json.loads(
            self.job.run(sys.executable, JOBS, "stray", "pin", "export", **options).stdout
        )
        (self.info,) = self.job.info()["traces"]
        self.report = report(self.job)
        self.text = self.job.command("report", self.job.out).stdout


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return Recorded(tmp_path_factory.mktemp("other_memory"))


def test_pinned_blocks_equal_pytorchs_own(recorded):
    books, pinned = recorded.books["pin"], recorded.info["pinned"]
    assert pinned["current"] == {
        "allocated": books["statistics"]["active_bytes.current"],
        "requested": (33 + 33 + 40) * MIB,
        "reserved": books["statistics"]["allocated_bytes.current"],
        "device": books["pinned"],
    }
    assert pinned["peak"]["reserved"]["bytes"] == books["statistics"]["allocated_bytes.peak"]

    snapshot = recorded.job.convert()
    assert [[event["action"], event["addr"]] for event in snapshot["host_traces"]] == books["events"]
    segments = [[s["address"], s["total_size"], s["allocated_size"]] for s in snapshot["host_segments"]]
    assert segments == sorted(books["segments"])
    shown = live_blocks(recorded.job.convert("--all", "--layers", "pinned"))
    assert sorted(block["requested_size"] for block in shown) == [33 * MIB, 33 * MIB, 40 * MIB]
    assert {(block["size"], owner(block)) for block in shown} == {(64 * MIB, "PyTorch: pinned host memory")}


def test_watch_and_export_show_pinned_memory(recorded):
    books = recorded.books["pin"]
    assert watched(recorded.job)["pinned"] == books["pinned"]
    assert (
        f"Pinned host memory: {books['pinned'] // MIB}.00 MiB"
        in recorded.job.command("watch", recorded.job.out, "--once").stdout
    )
    rows = [row for row in exported(recorded.job)[0] if row["heap"] == "pinned"]
    assert sum(int(row["bytes"]) for row in rows) == books["statistics"]["active_bytes.current"]
    assert {row["device"] for row in rows} == {"-1"}


def test_the_report_shows_what_rounding_costs_in_pinned_memory(recorded):
    (top,) = recorded.report["pinned_peak"]["lines"]
    assert (place(top), top["bytes"], top["requested"]) == (line("offloaded"), 4 * 64 * MIB, 4 * 33 * MIB)
    assert "peaked at 256.00 MiB, with 256.00 MiB in use for 132.00 MiB requested" in recorded.text
    assert "pinned_max_round_threshold_mb:" in recorded.text


@pytest.mark.long
@pytest.mark.parametrize(
    ("setting", "rounded"),
    [
        ("pinned_max_round_threshold_mb:16", 33),
        ("pinned_use_cuda_host_register:True", 64),
        ("pinned_reserve_segment_size_mb:512", 64),
    ],
)
def test_pinned_blocks_under_other_settings(job, setting, rounded):
    books = json.loads(job.run(sys.executable, JOBS, "pin", env={"PYTORCH_ALLOC_CONF": setting}).stdout)[
        "pin"
    ]
    pinned = job.info()["traces"][0]["pinned"]
    assert pinned["current"]["allocated"] == books["statistics"]["active_bytes.current"]
    assert pinned["current"]["reserved"] == pinned["current"]["device"] == books["pinned"]
    assert pinned["peak"]["allocated"]["bytes"] == 4 * rounded * MIB


def test_a_stray_context_has_its_line_and_size(recorded):
    assert recorded.books["stray"] == [True, True, False]
    contexts = [(c["device"], place(c), c["bytes"], c["stray"]) for c in recorded.info["contexts"]]
    assert contexts == [(0, line("too early"), CONTEXT, True), (1, line("its own"), CONTEXT, False)]
    assert (
        f"100.00 MiB is on device 0, where this process does no work. It was made by {line('too early')}"
        in recorded.text
    )


def test_an_oom_with_a_remedy_still_names_a_stray_context_and_each_small_leak(job):
    code = """if True:
        import gpumemtrace, torch
        torch.cuda.synchronize()
        torch.cuda.set_device(1)
        model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.Tanh()).cuda()
        first, second = [], []
        for rows in [64] * 30 + [40960]:
            gpumemtrace.step()
            first.append(torch.empty(1 << 15, device="cuda"))
            if rows == 64:
                second.append(torch.empty(3 << 14, device="cuda"))
            model(torch.ones(rows, 2048, device="cuda")).mean().backward()
    """
    options = {"devices": 2, "capacity": 1024 * MIB, "env": {"CUDASIM_CONTEXT_BYTES": str(CONTEXT)}}
    job.run(sys.executable, "-c", code, status=1, **options)
    found = report(job)
    causes = [finding["cause"] for finding in found["findings"]]
    assert found["remedies"] and (causes.count("stray_context"), causes.count("leak")) == (1, 2), causes


def test_a_block_that_only_its_export_keeps_says_so(recorded):
    allocated = recorded.books["export"]
    each_step = allocated[-1] - allocated[-2]
    assert each_step == (12 + 2) * MIB
    (export,) = recorded.report["holders"]["groups"]
    assert "CUDA IPC" in export["name"]
    # The last of the small ones is still the job's, and those that were received are gone.
    assert (export["bytes"], export["blocks"]) == (24 * each_step - 2 * MIB, 2 * 24 - 1)
    leak = recorded.report["findings"][0]
    assert (leak["cause"], line("never received") in leak["evidence"]) == ("leak", True)
    assert "CUDA IPC" in leak["evidence"] and "receiver" in leak["advice"]


@pytest.mark.parametrize("order", [pytest.param(1, marks=pytest.mark.long), -1], ids=["before", "after"])
def test_sleeps_beside_a_preload_that_pauses_memory(job, order):
    preload = (LIBRARY, plugin("memory_saver"))[::order]
    result = job.run(sys.executable, JOBS, "sleep", status=1, capacity=640 * MIB, preload=preload)
    books = json.loads(result.stdout)["sleep"]
    job.wait_for_converters()
    found = report(job, "--oom")
    assert [{key: sleep[key] for key in ("asleep", "lowest")} for sleep in found["sleeps"]] == books["sleeps"]
    assert [sleep["resident"] // MIB for sleep in found["sleeps"]] == [70, 90, 110, 130]
    assert [sleep["ended"] for sleep in found["sleeps"]] == [True, True, True, False]
    stacks = [(place(s), s["bytes"] // MIB, s["growth"] // MIB) for s in found["sleeps"][-1]["stacks"]]
    assert stacks == [(line("the residue"), 80, 20), (line("the weights"), 50, 0)]

    assert found["bytes"]["device"] == books["device"] == found["bytes"]["reserved"] - found["asleep"]
    assert sum(row["bytes"] for row in found["lines"]) == (360 + 130) * MIB
    assert found["parts"]["live_tensors"] == found["bytes"]["allocated"]
    residue, waking = found["findings"][:2]
    assert (residue["cause"], line("the residue") in residue["evidence"]) == ("sleep_residue", True)
    assert (waking["cause"], line("the trainer") in waking["evidence"]) == ("no_room_to_wake", True)
    assert "302.00 MiB        asleep" in job.command("report", job.out, "--oom").stdout
    assert "pools slept" in job.command("whatif", job.out, status=1).stderr

    (device,) = watched(job)["devices"]
    assert (device["asleep"], device["reserved"]) == (found["asleep"], books["device"])
    assert device["live"] == sum(group["bytes"] for group in device["groups"]) == (360 + 130) * MIB
    assert device["headroom"] == 640 * MIB - device["recent_peak"] <= 640 * MIB - books["device"]
    rows, remarks = exported(job)
    assert sum(int(row["bytes"]) for row in rows) == found["bytes"]["allocated"]
    assert "its pools slept" in remarks
