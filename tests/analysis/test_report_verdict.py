"""What a report says around its remedies. test_verdicts.py proves the remedies themselves by reruns."""

import json
import subprocess

import pytest
from fault_runs import CAPACITY, FaultRun
from harness import MIB, ROOT


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    programs = (
        "fragmentation",
        "memory_limit",
        "torch_cache",
        "fast_leak",
        "healthy",
        "nearly_full",
        "odd_batch",
    )
    return FaultRun(tmp_path_factory.mktemp("verdict"), *programs, CONVERT="off")


def test_the_shortfall_is_what_the_request_lacked(run):
    report = run.json("report", "fragmentation")
    assert report["shortfall"] == 150 * MIB - report["parts"]["free"]
    assert run.json("report", "memory_limit")["shortfall"] == 400 * MIB - CAPACITY // 4
    assert run.json("report", "healthy")["shortfall"] is None


@pytest.mark.parametrize(
    ("program", "remedy", "change", "fits"),
    [
        ("fragmentation", "allocator_setting", "expandable_segments:True", None),
        ("memory_limit", "allocator_setting", "set_per_process_memory_fraction", None),
        ("torch_cache", "empty_cache", "empty_cache() before faults.py:", None),
        ("fast_leak", "release_held", "faults.py:", True),
    ],
)
def test_the_first_finding_has_the_first_remedy(run, program, remedy, change, fits):
    report = run.json("report", program)
    first = report["remedies"][0]
    assert (first["remedy"], first["fits"], first["estimate"]) == (remedy, fits, False)
    assert change in first["change"] == report["findings"][0]["advice"]
    assert first["saves"] >= report["shortfall"] > 0
    assert run.text("report", program).count(first["change"]) == 1


def test_a_smaller_batch_does_not_stop_a_leak(run):
    others = run.json("report", "fast_leak")["remedies"][1:]
    assert all(remedy["only_delays"] or remedy["fits"] is False for remedy in others)


def test_more_accumulation_makes_up_for_a_smaller_batch(run):
    changes = {remedy["remedy"]: remedy["change"] for remedy in run.json("report", "odd_batch")["remedies"]}
    assert "from 3 to 1, and multiply the steps of gradient accumulation by 3." in changes["smaller_batch"]


def test_only_the_rank_in_focus_is_priced(run):
    report = json.loads(run.command("report", run.out, "--json").stdout)
    assert [bool(trace["remedies"]) for trace in report["traces"]] == [True] + [False] * 6


def test_a_peak_has_remedies_and_a_warning_only_when_it_is_close(run):
    roomy, close = run.json("report", "healthy"), run.json("report", "nearly_full")
    assert "smaller_batch" in [remedy["remedy"] for remedy in roomy["remedies"]]
    assert roomy["warnings"] == []
    assert close["headroom"] == CAPACITY - close["bytes"]["allocated"] < 300 * MIB
    text = run.text("report", "nearly_full")
    assert "Little headroom" in text and "No fault found" not in text


@pytest.mark.parametrize("measure", ["allocated", "reserved", "device"])
def test_the_parts_add_up_to_the_peak(run, measure):
    report = run.json("report", "healthy", "--peak-of", measure)
    keys = ["live_tensors"]
    keys += ["pending_frees", "cache", "stream_cache", "graph_pools"] * (measure != "allocated")
    keys += ["libraries"] * (measure == "device")
    assert sum(report["parts"][key] for key in keys) == report["bytes"][measure]
    assert sum(report["categories"].values()) == report["parts"]["live_tensors"]


def test_a_trace_of_version_1_gets_a_verdict_that_says_what_it_lacks(job):
    subprocess.run(["tar", "-xf", ROOT / "tests/golden/version1.tar.xz"], cwd=job.folder, check=True)
    (trace,) = json.loads(job.command("report", job.out, "--rank", 1, "--json").stdout)["traces"]
    assert not {"no_grad", "autocast_cache"} & {remedy["remedy"] for remedy in trace["remedies"]}
    assert trace["headroom"] > 0
