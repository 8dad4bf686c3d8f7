"""Each cause of an OOM, planted in a PyTorch program, is the first that the report names."""

import json
import subprocess

import pytest
from fault_runs import CAPACITY, FaultRun, line_of
from harness import COMMAND, MIB

CONTEXT = 10 * MIB
# Each with the least that the report must lay at its door.
CAUSES = {
    "live_tensors": 200 * MIB,
    "fragmentation": 800 * MIB,
    "stream_cache": 800 * MIB,
    "pending_frees": 1000 * MIB,
    "graph_pool": 700 * MIB,
    "torch_cache": 800 * MIB,
    "libraries": 700 * MIB,
    "other_processes": 700 * MIB,
    "oversized_request": 2000 * MIB,
    "memory_limit": 800 * MIB,
    "growing_tensors": 300 * MIB,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    env = {"CUDASIM_CONTEXT_BYTES": str(CONTEXT)}
    return FaultRun(
        tmp_path_factory.mktemp("oom"),
        *CAUSES,
        "leak_until_full",
        "growing_each_step",
        "wider_layers",
        "private_pool",
        env=env,
        CONVERT="off",
    )


@pytest.mark.parametrize("cause", CAUSES)
def test_the_planted_cause_comes_first(run, cause):
    assert run.statuses[cause] == 1
    report = run.json("report", cause)
    assert report["findings"][0]["cause"] == cause
    assert report["findings"][0]["bytes"] >= CAUSES[cause]
    assert cause != "oversized_request" or len(report["findings"]) == 1
    assert report["oom"]["layer"] == ("cuda" if cause == "torch_cache" else "torch")

    parts = report["parts"]
    reserved = ("live_tensors", "pending_frees", "cache", "stream_cache", "graph_pools")
    assert sum(parts[name] for name in reserved) == report["bytes"]["reserved"]
    assert parts["remainder"] == CONTEXT
    assert sum(parts.values()) == report["capacity"] == CAPACITY


def test_a_graphs_working_set_is_not_called_unused(run):
    graph, pool = (run.json("report", name) for name in ("graph_pool", "private_pool"))
    assert graph["graph_working_set"] == graph["parts"]["graph_pools"] >= 700 * MIB
    assert "unused" not in run.text("report", "graph_pool")
    assert (pool["graph_working_set"], pool["parts"]["graph_pools"]) == (0, 700 * MIB)
    assert "unused in private pools" in run.text("report", "private_pool")


def test_a_leak_that_fills_the_device_comes_before_the_live_tensors(run):
    findings = run.json("report", "leak_until_full")["findings"]
    assert [finding["cause"] for finding in findings] == ["leak", "live_tensors"]
    assert line_of("fills the device") in findings[0]["evidence"]


def test_a_tensor_that_is_regrown_is_named_but_ever_wider_layers_are_not(run):
    assert line_of("concatenation") in run.json("report", "growing_tensors")["findings"][0]["evidence"]
    assert [finding["cause"] for finding in run.json("report", "wider_layers")["findings"]] == [
        "live_tensors"
    ]


def test_a_tensor_that_is_regrown_each_step_is_not_a_leak_as_well(run):
    causes = [finding["cause"] for finding in run.json("report", "growing_each_step")["findings"]]
    assert causes[0] == "growing_tensors" and "leak" not in causes


def test_a_reference_cycle_that_fills_the_device_comes_first(tmp_path):
    run = FaultRun(tmp_path, "reference_cycle", CYCLES="only")
    assert run.statuses["reference_cycle"] == 1
    first = run.json("report", "reference_cycle")["findings"][0]
    assert first["cause"] == "reference_cycle"
    assert line_of("in a cycle") in first["evidence"]
    assert "Result.itself -> Result, which holds Result.output -> Tensor" in first["evidence"]


def test_an_oom_in_the_forward_pass_names_the_users_line(run):
    report = run.json("report", "live_tensors")
    assert report["oom"]["line"].startswith(line_of("hidden layer"))
    assert report["step"] == 2
    assert report["lines"][0]["line"].startswith(line_of("hidden layer"))
    assert "Lower the micro-batch from 200000 to" in report["findings"][0]["advice"]


def test_the_text_fits_a_screen_and_sets_the_largest_block_against_the_request(run):
    lines = run.text("report", "fragmentation").splitlines()
    assert len(lines) < 40
    assert line_of("fragmented request") in lines[0]
    assert lines[1].startswith("Likely cause: Fragmentation: 800.00 MiB")
    assert "largest block is 100.00 MiB, against a request of 150.00 MiB" in lines[1]
    assert "expandable_segments:True" in lines[2]


def test_among_ranks_the_first_to_run_out_is_told_in_full(run):
    report = json.loads(run.command("report", run.out, "--json").stdout)
    assert report["focus"] == 0
    assert {finding["cause"] for finding in report["findings"]} >= {*CAUSES, "leak"}


def test_an_oom_dump_gets_a_summary_and_its_tables(tmp_path):
    run = FaultRun(tmp_path, "fragmentation", ANALYSIS="on")
    (dump,) = (run.out / "iteration_0_oom").glob("*.dump-*")
    summary = (dump / "summary.txt").read_text()
    assert len(summary.splitlines()) <= 8
    assert "Likely cause: Fragmentation" in summary
    assert (dump / "summary.txt").stat().st_mtime_ns <= next(dump.parent.glob("*.pickle")).stat().st_mtime_ns
    tables = sorted(path.name for path in (dump.parent / "rank0_analysis").iterdir())
    assert tables == ["alive_memory_oom.csv", "group_by_alloc_frames_oom.csv"]

    suggested = summary.splitlines()[-1].removeprefix("More: gpumemtrace ").split()
    assert "Likely cause: Fragmentation" in run.command(*suggested).stdout

    # The job may start a converter for the summary while another has the queue.
    (dump / "summary.txt").unlink()
    (ring,) = (run.out / "traces").iterdir()
    converters = [subprocess.Popen([COMMAND, "finish", ring, "--oom", dump]) for _ in range(4)]
    assert [converter.wait() for converter in converters] == [0] * 4
    assert not list(dump.glob("summary.*.txt"))
    assert "Likely cause: Fragmentation" in (dump / "summary.txt").read_text()
