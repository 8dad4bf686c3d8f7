"""A trace of each format version opens whole. golden/job.py made them."""

import csv
import hashlib
import json
import re
import subprocess

import pytest
from harness import MIB, ROOT, events, live_blocks, program

ARCHIVES = sorted((ROOT / "tests/golden").glob("version*.tar.xz"))
# For each version and rank: the stored events, and a digest of the fields that PyTorch's notes lack.
RECORDED = {
    "version1.tar.xz": [(1160, "2e4326610c58972b"), (897, "c40f5c0ca5365618")],
    "version2.tar.xz": [(1354, "272ab94ec7b853f8"), (1016, "ed68c9378b26327e")],
}


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def golden(request, job):
    subprocess.run(["tar", "-xf", request.param], cwd=job.folder, check=True)
    return request.param.name


def test_every_version_has_a_golden_trace(job):
    job.run(program("puppet"), stdin="malloc 1000\n")
    (segment,) = job.out.glob("traces/*/*.gmt")
    versions = [f"version{number + 1}.tar.xz" for number in range(segment.read_bytes()[15])]
    assert versions == [path.name for path in ARCHIVES]


@pytest.mark.parametrize("rank", [0, 1])
def test_every_event_reads_as_it_was_recorded(job, golden, rank):
    noted = json.loads((job.folder / f"rank{rank}.json").read_text())
    count, digest = RECORDED[golden][rank]
    (info,) = job.info("--rank", rank)["traces"]
    assert (info["events"], info["held"], info["gaps"]) == (count, {"begin": 0, "end": count}, [])
    assert info["ending"] == ["killed", "exited"][rank]
    assert {name: info["devices"][0]["peak"][name]["bytes"] for name in noted["peaks"]} == noted["peaks"]

    ours = events(job.convert("--all", "--rank", rank, "--layers", "torch"))
    assert len(ours) >= len(noted["events"]) > 500
    for event, (*essence, frames) in zip(ours, noted["events"], strict=False):
        assert [event["action"], event.get("addr"), event["size"], event["stream"]] == essence
        python = [[f["name"], f["line"]] for f in event["frames"] if re.search(r"\.py|^<", f["filename"])]
        assert not frames or python == frames
    rest = [[event["time_us"], event["thread"], event["pool_id"]] for event in ours]
    assert hashlib.sha256(json.dumps(rest).encode()).hexdigest()[:16] == digest
    assert any("linear.py" in "".join(event.get("forward_frames", [])) for event in ours)
    assert any(frame["name"].startswith("libc10_cuda.so+0x") for frame in ours[0]["frames"])


def test_a_checkpoint_alone_gives_the_state_and_the_summaries(job, golden):
    next(job.out.glob("traces/rank0_*/segment-00000000.gmt")).unlink()
    (info,) = job.info("--rank", 0)["traces"]
    assert info["held"]["begin"] > 0
    assert [step["number"] for step in info["steps"]] == list(range(26))
    assert [region["name"] for region in info["regions"]] == ["query/1"]
    assert (info["oom"]["size"], info["oom"]["step"]) == (1 << 42, 20)
    assert info["devices"][0]["sample"]["capacity"] == 16 << 30

    blocks = {block["requested_size"]: block for block in live_blocks(job.convert("--all", "--rank", 0))}
    assert blocks[7 * MIB]["state"] == "active_pending_free"
    assert "cause_rare_events" in [frame["name"] for frame in blocks[3_000_000]["frames"]]
    assert len(live_blocks(job.convert("--all", "--rank", 0, "--layers", "pinned"))) == 1

    (growth,) = json.loads(job.command("leaks", job.out, "--rank", 0, "--json").stdout)["traces"]
    assert [leak["bytes_per_unit"] for leak in growth["leaks"]] == [MIB]
    assert [cycle["bytes"] for cycle in growth["cycles"]] == [5 * MIB]


@pytest.mark.parametrize("golden", ARCHIVES[1:], ids=lambda path: path.name, indirect=True)
@pytest.mark.parametrize("from_checkpoint", [False, True])
def test_what_is_known_of_each_block_is_kept(job, golden, from_checkpoint):
    if from_checkpoint:
        next(job.out.glob("traces/rank0_*/segment-00000000.gmt")).unlink()
    job.command("export", job.out, "--rank", 0, "--format", "csv", "-o", "blocks.csv")
    with open(job.folder / "blocks.csv") as file:
        alive = {row["shape"]: row for row in reversed([*csv.DictReader(file)]) if not row["freed_us"]}
    assert [alive["[11, 13]"][key] for key in ("operator", "dtype", "holder")] == [
        "aten::sin",
        "float32",
        "compiled",
    ]
    assert [alive["[256, 256]"][key] for key in ("category", "module")] == ["parameters", "(Linear)"]

    (report,) = json.loads(job.command("report", job.out, "--rank", 0, "--json").stdout)["traces"]
    assert report["asleep"] == 40 * MIB
    assert job.convert("--all", "--rank", 0)["allocator_settings"]["max_split_size"] == 64 * MIB


def test_dumps_that_were_kept_as_traces_convert(job, golden):
    job.command("convert", job.out)
    for rank in (0, 1):
        assert events(job.dump("iteration_20_oom", rank))[-1]["action"] == "oom"
        assert events(job.dump("query/1", rank), "alloc")[-1]["size"] == 4000
