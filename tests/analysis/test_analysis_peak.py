"""Peaks, categories and the CSVs, against PyTorch's statistics and the tensors of a known model."""

import ast
import csv
import json
from collections import defaultdict

import pytest
from fault_runs import PARAMETERS, FaultRun, line_of
from harness import COMMAND, MIB, events, program, python_frames

HIDDEN = 4096 * 1024 * 4
BATCH = 4096 * 256 * 4


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    names = ["healthy", "healthy_with_cache", "hostile_names"]
    return FaultRun(tmp_path_factory.mktemp("peak"), *names, STEPS="2-3", ANALYSIS="on")


def read_tables(folder, suffix):
    paths = (folder / f"{name}_{suffix}.csv" for name in ("alive_memory", "group_by_alloc_frames"))
    return [list(csv.DictReader(path.read_text().splitlines(keepends=True), strict=True)) for path in paths]


@pytest.mark.parametrize("name", ["healthy", "healthy_with_cache"])
@pytest.mark.parametrize("measure", ["allocated", "requested", "reserved"])
def test_peaks_equal_pytorchs_statistics(run, name, measure):
    report = run.json("report", name, "--peak-of", measure)
    assert report["bytes"][measure] == run.statistics(name)[f"{measure}_bytes.all.peak"]
    assert (
        report["parts"]["live_tensors"] == report["bytes"]["allocated"] == sum(report["categories"].values())
    )


def test_categories_match_the_models_tensors(run):
    sizes = defaultdict(list)  # of what was born before step 2, and of what was born in it
    for event in events(run.dump("iteration_2-3"), "alloc"):
        if event.get("synthetic") or event["user_metadata"] == "step 2":
            sizes[event["category"], "old" if event.get("synthetic") else "new"].append(event["size"])
    sizes = {key: sorted(value) for key, value in sizes.items()}

    assert sizes.pop(("parameters", "old")) == sorted(PARAMETERS)
    assert sizes.pop(("optimizer state", "old")) == sorted(2 * PARAMETERS)
    assert sizes.pop(("gradients", "old")) == sizes.pop(("gradients", "new")) == sorted(PARAMETERS)
    assert sizes.pop(("activations", "new")) == [HIDDEN]
    assert {HIDDEN, BATCH, *PARAMETERS} <= set(sizes.pop(("temporaries", "new")))
    # Whether those of cuBLAS and cuBLASLt are kept or taken for each call depends on the release of PyTorch.
    assert sizes.pop(("workspace", "old"), []) + sizes.pop(("workspace", "new"), [])
    assert sizes.pop(("inputs", "old")) == sizes.pop(("inputs", "new")) == [BATCH]
    # The loss, and the gradient that backward() starts from.
    assert set(sizes.pop(("other", "old")) + sizes.pop(("other", "new"))) == {4}
    assert not sizes


def test_every_byte_has_a_python_line_and_backward_names_its_node(run):
    allocations = events(run.dump("iteration_2-3"), "alloc")
    assert all(python_frames(event["frames"]) for event in allocations)
    gradient = next(e for e in allocations if e["category"] == "gradients" and e["size"] == PARAMETERS[2])
    assert {"name": "AddmmBackward0", "filename": "autograd node", "line": 0} in gradient["frames"]
    assert line_of("backward") in [f"faults.py:{line} (" for _, _, line in python_frames(gradient["frames"])]
    forward_line = line_of("output layer").removeprefix("faults.py:").removesuffix(" (")
    assert any(f'faults.py", line {forward_line}, in ' in text for text in gradient["forward_frames"])

    lines = [group["line"] for group in run.json("report", "healthy")["lines"]]
    assert all("faults.py:" in line for line in lines)
    assert any(line.startswith("AddmmBackward0 of " + line_of("output layer")) for line in lines)


@pytest.mark.parametrize("key", ["line", "module", "operator", "shape", "category", "holder", "Birth"])
def test_groups_add_up_to_the_peak(run, key):
    report = run.json("report", "healthy", "--by", key)
    sizes = [group["bytes"] for group in report["groups"]]
    assert sizes == sorted(sizes, reverse=True)
    assert sum(sizes) == run.statistics("healthy")["allocated_bytes.all.peak"]
    assert run.json("report", "healthy", "--by", key, "--top", 1)["groups"] == report["groups"][:1]


def test_the_text_of_groups_counts_the_rest_and_says_what_is_missing(run):
    groups = run.json("report", "healthy", "--by", "birth")["groups"]
    assert {"name": "set-up", "bytes": sum(PARAMETERS), "blocks": len(PARAMETERS)} in groups
    text = run.text("report", "healthy", "--by", "birth", "--top", 1)
    assert groups[0]["name"] in text and f"... and {len(groups) - 1} more" in text
    assert "dump --holders" in run.text("report", "healthy", "--by", "holder")
    assert "category, holder or birth" in run.command("report", run.out, "--by", "size", status=2).stderr


def test_a_device_can_be_chosen(job):
    job.run(program("device_use"), "alloc", 64, "device", 1, "alloc", 8, devices=3, RUN="one", RANK=0)
    job.run(program("device_use"), "device", 2, "alloc", 2, devices=3, RUN="one", RANK=1)

    def peaks(command, *options):
        traces = json.loads(job.command(command, job.out, "--json", *options).stdout)["traces"]
        return [(m["device"], m["bytes"]["device"]) for t in traces for m in t.get("analyses", [t])]

    assert peaks("report") == [(0, 64 * MIB), (2, 2 * MIB)]
    assert (
        peaks("report", "--device", "cuda:1")
        == peaks("analyze", "--rank", 0, "--device", 1)
        == [(1, 8 * MIB)]
    )
    assert peaks("report", "--device", 2) == [(2, 2 * MIB)]
    refusal = job.command("report", job.out, "--rank", 0, "--device", 2, status=1).stderr
    assert "did not use device 2; it used 0, 1" in refusal


def test_pickles_have_categories_only_on_request(run):
    assert not any("category" in event for event in events(run.convert("--rank", "0", "--steps", "2")))
    coloured = run.convert("--rank", "0", "--steps", "2", "--categories")
    assert all(event["category"] != "unknown" for event in events(coloured, "alloc"))


def test_the_tables_have_nemos_columns_and_orders(run):
    alive, grouped = read_tables(run.out / "iteration_2-3/rank0_analysis", "memory")
    shared = ["First Python Frame", "Stack Trace"]
    assert list(alive[0])[:5] == ["Addr (Decimal)", "Time of Allocation (us)", "Size (GB)", *shared]
    assert list(grouped[0])[:4] == ["First Python Frame", "Repeat", "Total Size (GB)", "Stack Trace"]

    times = [int(row["Time of Allocation (us)"]) for row in alive]
    assert times == sorted(times) and times[0] < 0 < times[-1]
    totals = [float(row["Total Size (GB)"]) * 2**30 for row in grouped]
    assert totals == sorted(totals, reverse=True) == [int(row["Bytes"]) for row in grouped]
    assert sum(totals) == sum(float(row["Size (GB)"]) * 2**30 for row in alive)
    assert sum(int(row["Repeat"]) for row in grouped) == len(alive)
    assert (
        sum(int(row["Block Bytes"]) for row in alive) == run.statistics("healthy")["allocated_bytes.all.peak"]
    )

    weights = [row for row in alive if row["Birth Step"] == "set-up"]
    assert [(int(row["Bytes"]), row["Category"]) for row in weights] == [
        (n, "parameters") for n in PARAMETERS
    ]
    frames = [ast.literal_eval(line) for line in weights[0]["Stack Trace"].splitlines()]
    first = next(frame for frame in frames if frame["filename"].endswith(".py"))
    assert ast.literal_eval(weights[0]["First Python Frame"]) == first != frames[0]
    assert weights[0]["Own Line"].startswith(line_of("weights"))


def test_analyze_gives_a_dump_the_same_tables_as_the_setting(run):
    run.command("analyze", run.out / "weight", "--rank", "0", "-o", "by_hand")
    tables = read_tables(run.folder / "by_hand/rank0_analysis", "weight")
    assert tables == read_tables(run.out / "weight/rank0_analysis", "weight")
    assert [int(row["Bytes"]) for row in tables[0]][:4] == PARAMETERS


def test_names_stay_text_in_cells_and_on_the_terminal(run):
    run.text("analyze", "hostile_names")
    (row,), _ = read_tables(run.out / "final/rank2_analysis", "memory")
    assert "=1+\"',\x1b[2J\n<img" in ast.literal_eval(row["First Python Frame"])["filename"]
    assert row["Own Line"].startswith("'=1+")
    text = run.text("report", "hostile_names")
    assert "\x1b" not in text and r"\x1b[2J\x0a<img" in text


def test_diff_of_two_steps(run):
    result = run.command("diff", f"{run.out}:rank=0:step=0", ":step=5", "--json")
    difference = json.loads(result.stdout)
    assert (difference["a"]["step"], difference["b"]["step"], difference["b"]["rank"]) == (0, 5, 0)
    state = [change for change in difference["changes"] if change["category"] == "optimizer state"]
    assert sum(change["change"] for change in state) == 2 * sum(PARAMETERS)
    peaks = [difference[side]["bytes"]["allocated"] for side in "ab"]
    assert sum(change["change"] for change in difference["changes"]) == peaks[1] - peaks[0]
    assert "stacks that differ: 0" in run.command("diff", f"{run.out}:rank=0:step=4", ":step=9").stdout


@pytest.mark.parametrize(
    ("side", "status", "complaint"),
    [("", 2, ":rank=0"), (":rank=0:stop=1", 2, "'stop'"), (":rank=0:step=99", 1, "does not hold step 99")],
)
def test_diff_names_what_is_wrong(run, side, status, complaint):
    assert complaint in run.command("diff", f"{run.out}{side}", f"{run.out}:rank=1", status=status).stderr


def test_without_pytorch_and_under_run(job):
    flags = ["--analysis", "--every", "1", "--keep", "1"]
    job.run(COMMAND, "run", *flags, "--", program("slow_leak"), 4, preload=())
    job.wait_for_converters()
    assert [path.name for path in job.out.glob("iteration_*")] == ["iteration_3"]
    _, grouped = read_tables(job.out / "final/rank0_analysis", "memory")
    assert int(grouped[0]["Bytes"]) > 500 * MIB
    assert grouped[0]["Own Line"].startswith("slow_leak.cpp:")
