"""Snapshot pickles as input."""

import gzip
import json
import os
import pickle
import re
import zipfile

import pytest
from harness import COMMAND, MIB, live_blocks, program, script
from made_snapshots import Device, frames, sample, save, snapshot
from pickle_rules import load_checked

SAMPLE_PEAK = 512 + (12 + 3 + 30) * MIB


def traces(job, command, path, *more, status=0):
    return json.loads(job.command(command, path, "--json", *more, status=status).stdout)["traces"]


def info(job, content, protocol=4):
    (trace,) = traces(job, "info", save(job.folder / "s.pickle", content, protocol))
    return trace


def peaks(trace, device=0):
    return {measure: peak["bytes"] for measure, peak in trace["devices"][device]["peak"].items()}


def test_pytorch_s_own_snapshots_give_its_own_figures(job):
    truth = json.loads(job.run(*script("take_snapshots")).stdout)
    for name, true in truth.items():
        (trace,) = traces(job, "info", f"{name}.pickle")
        found = peaks(trace)
        assert true["current"].items() <= trace["devices"][0]["current"].items(), name
        unsure = sum(int(notice.split()[0]) for notice in trace["notices"] if "1 MiB larger" in notice)
        assert 0 <= true["peak"].pop("allocated") - found["allocated"] <= unsure * MIB, name
        assert true["peak"].items() <= found.items(), name
        assert not [notice for notice in trace["notices"] if "contradict" in notice or "miss" in notice], name
        assert (trace["notices"] == []) == (name in ("training", "whole"))
    assert [step["number"] for step in traces(job, "info", "training.pickle")[0]["steps"]] == [0, 1, 2]
    (report,) = traces(job, "report", "training.pickle")
    parameter_bytes = 4 * (900 * 3000 + 3000 + 3000 * 10 + 10)
    assert parameter_bytes <= report["categories"]["gradients"] < parameter_bytes + 2 * MIB

    # The same process was traced, so our own pickle must say what its trace does.
    job.command("convert", job.out, "--steps", "1-2", "-o", "ours.pickle")
    for key in ("line", "module", "shape", "operator"):
        options = ["--steps", 2, "--by", key, "--top", 100]
        direct, again = (traces(job, "report", path, *options)[0] for path in (job.out, "ours.pickle"))
        assert len(direct["groups"]) > 2 and direct["groups"] == again["groups"]
        assert (direct["headline"], direct["bytes"]) == (again["headline"], again["bytes"])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("order", [1, -1])
def test_every_protocol_and_order_of_keys(job, protocol, order):
    trace = info(job, dict(list(snapshot(sample()).items())[::order]), protocol)
    assert (peaks(trace)["allocated"], peaks(trace)["reserved"]) == (SAMPLE_PEAK, 64 * MIB)
    assert trace["devices"][0]["current"]["allocated"] == 512 + 3 * MIB
    assert (trace["notices"], trace["ending"], trace["layers"]) == ([], "snapshot", ["torch"])


@pytest.mark.parametrize("dropped", range(1, 9))
def test_a_history_that_begins_late(job, dropped):
    device = sample()
    del device.events[:dropped]
    trace = info(job, snapshot(device))
    assert (peaks(trace)["allocated"], peaks(trace)["reserved"]) == (SAMPLE_PEAK, 64 * MIB)
    assert any("already in use" in notice for notice in trace["notices"]) == (dropped > 3)


def test_a_size_that_cannot_be_known_is_said_to_be_unsure(job):
    device = Device()
    block = device.alloc(device.segment(20 * MIB), 3 * MIB)
    device.events.clear()
    device.free(block)
    assert "1 blocks from before the history" in info(job, snapshot(device))["notices"][1]


@pytest.mark.parametrize("skipped", ["free_requested", "free_completed"])
def test_half_of_each_free_is_enough(job, skipped):
    device = sample()
    device.events = [event for event in device.events if event["action"] != skipped]
    trace = info(job, snapshot(device))
    assert (peaks(trace)["allocated"], trace["notices"]) == (SAMPLE_PEAK, [])
    assert trace["devices"][0]["current"]["requested"] == 8 + 3 * MIB - 100


def test_events_that_do_not_add_up_are_told_of(job):
    device = sample()
    device.events = [event for event in device.events if not event["action"].startswith("free")]
    trace = info(job, snapshot(device))
    assert "contradict" in trace["notices"][0]
    assert trace["devices"][0]["current"]["allocated"] == 512 + 3 * MIB


@pytest.mark.parametrize("form", ["no events", "segments alone", "old history"])
def test_without_a_history(job, form):
    content = snapshot(sample()) | {"device_traces": []}
    if form == "old history":
        for block in live_blocks(content):
            own = {"addr": block.pop("address"), "real_size": block.pop("requested_size")}
            block["history"] = [own | {"frames": block.pop("frames")}]
    path = save(job.folder / "s.pickle", content["segments"] if form == "segments alone" else content)
    (report,) = traces(job, "report", path)
    assert (report["bytes"]["allocated"], report["bytes"]["requested"]) == (512 + 3 * MIB, 8 + 3 * MIB - 100)
    assert report["lines"][0]["line"] == "model.py:9 (forward)"
    assert "has no history" in report["notes"][0]
    refused = job.command("whatif", path, "--capacity", "1GiB", status=1)
    assert "cannot tell" in refused.stderr and "fits" not in refused.stdout
    text = job.command("report", path).stdout
    assert "Can't tell" in text and "peak of 3.00 MiB" in text and "No fault" not in text
    assert (report["remedies"], report["headroom"]) == ([], None)
    job.command("convert", path, "-o", "again.pickle")
    assert len(live_blocks(load_checked(job.folder / "again.pickle"))) == 2


def test_several_devices_without_times(job):
    devices = [sample(0), sample(2)]
    devices[1].tensor(100 * MIB)
    for event in devices[0].events + devices[1].events:
        del event["time_us"]
    trace = info(job, snapshot(*devices))
    assert [peaks(trace, index)["allocated"] for index in range(3)] == [SAMPLE_PEAK, 0, 512 + 103 * MIB]
    assert trace["notices"] == ["the snapshot's events have no times"]


def test_an_oom_gives_the_capacity(job):
    device = sample()
    device.event("oom", 6 * MIB, 25 * MIB, frames("train.py:7 main"))
    device.release(min(address for address in device.segments if address not in device.blocks))
    save(job.folder / "ranks/rank0.pickle", snapshot(sample()))
    save(job.folder / "ranks/rank1.pickle", snapshot(device))
    (trace,) = traces(job, "info", "ranks", "--rank", 1)
    assert trace["devices"][0]["sample"]["capacity"] == (34 + 6) * MIB
    text = job.command("report", "ranks", "--oom").stdout
    assert text.startswith("rank 1: out of memory on device 0: train.py:7 (main) asked for 25.00 MiB")
    assert "Device of 40.00 MiB" in text and "Ranks" not in text


def test_optimizers_end_steps_and_a_leak_shows(job):
    device, annotations = Device(), []
    for _ in range(20):
        device.tensor(12 * MIB, "model.py:9 forward", "/site-packages/torch/nn/module.py:5 _call_impl")
        for stage, name in [
            ("START", "Outer"),
            ("START", "A"),
            ("END", "A"),
            ("END", "Outer"),
            ("START", "B"),
            ("END", "B"),
        ]:
            device.time += 1
            annotations.append(
                {"stage": stage, "name": f"Optimizer.step#{name}.step", "time_us": device.time}
            )
    trace = info(job, snapshot(device, external_annotations=annotations))
    assert [step["peaks"][0]["allocated"] for step in trace["steps"]] == [12 * MIB * n for n in range(1, 21)]
    assert "model.py:9" in job.command("leaks", "s.pickle", "--fail-above", "11MiB", status=4).stdout


def test_a_history_longer_than_the_reader_keeps_in_memory(job):
    device = sample()
    address = device.segment(2 * MIB)
    for size in range(1, 4000):
        device.free(device.alloc(address, size))
    device.tensor(200 * MIB, "last.py:1 main")
    path = save(job.folder / "s.pickle", snapshot(device))
    job.command("convert", path, "--last", 20, "-o", "cut.pickle")
    assert len(load_checked(job.folder / "cut.pickle")["device_traces"][0]) < 40
    for source in (path, "cut.pickle"):
        (report,) = traces(job, "report", source)
        assert (report["bytes"]["allocated"], report["lines"][0]["line"]) == (
            512 + 203 * MIB,
            "last.py:1 (main)",
        )


@pytest.mark.parametrize(
    "name",
    [
        "rank{}_memory_snapshot.pickle",
        "memory_snapshot-rank{}.pickle",
        "oom_RANK-{}.pkl",
        "{:06}_step_7.pickle",
    ],
)
def test_a_folder_of_ranks(job, name):
    for rank in (0, 2, 10):
        save(job.folder / "ranks" / name.format(rank), snapshot(sample()))
    assert [trace["rank"] for trace in traces(job, "info", "ranks")] == [0, 2, 10]
    job.command("analyze", "ranks", "--rank", 10)
    assert (job.folder / "ranks/final/rank10_analysis").is_dir()


@pytest.mark.parametrize("names", [("before", "after"), ("rank0", "rank1")])
def test_diff_suggests_a_choice_that_works(job, names):
    for name in names:
        save(job.folder / "two" / f"{name}.pickle", snapshot(sample()))
    choice = re.search(r"as in (\S+)", job.command("diff", "two", "two", status=2).stderr)[1]
    job.command("diff", choice, choice)


def test_the_profilers_traces_beside_snapshots_are_not_ours(job):
    save(job.folder / "profile/rank3_memory_snapshot.pickle", snapshot(sample()))
    (job.folder / "profile/traces").mkdir()
    (job.folder / "profile/traces/rank3_trace.json").write_text("{}")
    assert [trace["rank"] for trace in traces(job, "info", "profile")] == [3]


def test_folders_of_iterations_are_runs(job):
    for folder in ("iteration_9", "iteration_10"):
        save(job.folder / "all" / folder / "rank0_memory_snapshot.pickle", snapshot(sample()))
    assert "iteration_10/" in traces(job, "info", "all")[0]["trace"]
    assert "iteration_9/" in traces(job, "info", "all", "--run", "iteration_9")[0]["trace"]


def test_one_bad_file_does_not_stop_the_others(job):
    save(job.folder / "two/before.pickle", snapshot(sample()))
    (job.folder / "two/after.pickle").write_bytes(b"\x80\x04}")
    assert "cut short" in job.command("convert", "two", status=1).stderr
    assert os.listdir(job.folder / "two/final") == ["before_memory_snapshot.pickle"]


def test_an_output_folder_still_means_its_traces(job):
    job.run(COMMAND, "run", "--", program("slow_leak"), 2, preload=())
    save(job.out / "rank5.pickle", snapshot(sample()))
    (direct,) = traces(job, "report", job.out)
    (again,) = traces(job, "report", job.out / "final")
    assert "/traces/" in direct["trace"] and again["trace"].endswith(".pickle")
    assert direct["bytes"]["device"] > 0
    assert (direct["bytes"], direct["lines"]) == (again["bytes"], again["lines"])


def test_the_input_stays_and_nothing_else_does(job):
    path = save(job.folder / "in/rank0_memory_snapshot.pickle", snapshot(sample()))
    content = path.read_bytes()
    (job.folder / "link.pickle").symlink_to(path)
    for output in (path, "in", "link.pickle"):
        assert "is being read" in job.command("convert", path, "-o", output, status=1).stderr
    (job.folder / "scratch").mkdir()
    job.run(COMMAND, "report", path, preload=(), env={"TMPDIR": "scratch"})
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], content)
    assert os.listdir(job.folder / "scratch") == []


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


GOOD = pickle.dumps(snapshot(sample()))
BAD_FILES = {
    "is empty": b"",
    "is cut short": GOOD[:-1],
    "ends after 200 bytes": GOOD[:200],
    "gunzip": gzip.compress(GOOD),
    "checkpoint from torch.save()": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + GOOD,
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "no pickle of protocol 2 to 5": b'{"segments": []}',
    "Nothing was run": pickle.dumps({"segments": [MakesAFolder()]}),
    "no list of 'segments'": pickle.dumps({"loss": [1.5]}),
    "an entry of 'segments'": b"\x80\x04" + b"]" * 200_000 + b"a" * 199_999 + b".",
    "an entry of 'device_traces'": pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc"}]]}),
    "limit of 128 devices": pickle.dumps(snapshot(sample(128))),
    "memo skips ahead": b"\x80\x04]r\xff\xff\xff\xff.",
}


@pytest.mark.parametrize("complaint", BAD_FILES)
def test_what_is_no_snapshot_is_named(job, complaint):
    (job.folder / "bad.pickle").write_bytes(BAD_FILES[complaint])
    said = job.command("report", "bad.pickle", status=1).stderr
    assert said.startswith("gpumemtrace: bad.pickle is ") and complaint in said
    assert not (job.folder / "made").exists()


def test_a_zipped_checkpoint_is_named(job):
    with zipfile.ZipFile(job.folder / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", GOOD)
    assert "torch.save()" in job.command("info", "model.pt", status=1).stderr


def calls_that_keep_their_graphs(calls, layers, has_embedding):
    """Nothing is freed, and one more request fails."""
    device = Device()
    for _ in range(calls):
        lines = [3] * has_embedding + [5, 6, 7] * layers
        for line in lines:
            device.tensor(20 * MIB, f"model.py:{line} forward", "module.py:5 _call_impl", "run.py:9 main")
    stack = frames(f"model.py:{lines[0]} forward", "module.py:5 _call_impl", "run.py:9 main")
    device.event("oom", MIB, 20 * MIB, stack)
    return snapshot(device)


def test_graphs_that_pile_up_without_an_optimizer_are_a_leak(job):
    path = save(job.folder / "s.pickle", calls_that_keep_their_graphs(6, 10, has_embedding=True))
    (leak,) = traces(job, "leaks", path)[0]["leaks"]
    assert (leak["clock"], leak["graph"], leak["bytes_per_tick"]) == ("model call", True, 31 * 20 * MIB)
    (report,) = traces(job, "report", path)
    assert (report["findings"][0]["cause"], report["remedies"][0]["remedy"]) == ("leak", "release_held")
    assert "what the call at run.py:9 (main) returns" in report["remedies"][0]["change"]


@pytest.mark.parametrize("has_embedding", [False, True])
def test_the_layers_of_one_call_are_no_leak(job, has_embedding):
    path = save(job.folder / "s.pickle", calls_that_keep_their_graphs(1, 60, has_embedding))
    assert traces(job, "leaks", path)[0]["leaks"] == []
    assert "leak" not in [finding["cause"] for finding in traces(job, "report", path)[0]["findings"]]


def test_long_module_paths_leave_the_table_aligned(job):
    device = Device()
    for length in (10, 70, 200):
        label = {"name": "m" * length + " (Linear)", "filename": "in module", "line": 0}
        device.alloc(device.segment(20 * MIB), 20 * MIB, stack=[label, *frames("a.py:1 forward")])
    path = save(job.folder / "s.pickle", snapshot(device, gpumemtrace={"facts": {}, "notices": []}))
    rows = job.command("report", path, "--by", "module").stdout.partition("by module\n")[2].splitlines()
    columns = [row.index("activations") for row in rows if "activations" in row]
    assert len(columns) == 3 and len(set(columns)) == 1


def test_a_gathered_copy_of_sharded_weights_is_named(job):
    device = Device()
    for _ in range(4):
        device.tensor(20 * MIB, "/torch/nn/modules/module.py:9 _apply", "train.py:2 main")
    for _ in range(4):
        device.tensor(
            160 * MIB,
            "/torch/distributed/_functional_collectives.py:9 all_gather_single",
            "/torch/distributed/tensor/_redistribute.py:9 forward",
            "/torch/distributed/tensor/_api.py:9 full_tensor",
            "train.py:3 main",
        )
    stack = ["model.py:1 forward", "module.py:5 _call_impl", "train.py:4 main"]
    device.tensor(30 * MIB, *stack)
    device.event("oom", MIB, 30 * MIB, frames(*stack))
    (report,) = traces(job, "report", save(job.folder / "s.pickle", snapshot(device)))
    assert report["categories"].get("communication", 0) == 0
    assert report["findings"][0]["evidence"].startswith("A second copy of the weights takes 640.00 MiB")
