"""`gpumemtrace convert` and `info` on the traces of a small C++ job."""

import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import COMMAND, MIB, events, live_blocks, program, wait_until
from pickle_rules import load_checked
from puppet import plant, play
from terminal import Terminal

JOB = program("scripted_job")
TRAINING = shlex.split("keep=1000 step temporary=10 step keep=11 step temporary=5000 step temporary=13")
FINAL = "final/rank0_memory_snapshot.pickle"


def allocations(snapshot):
    """The sizes allocated within the window."""
    return [event["size"] for event in events(snapshot, "alloc") if "synthetic" not in event]


def live_sizes(snapshot):
    return sorted(block["requested_size"] for block in live_blocks(snapshot))


def test_by_default_everything_goes_to_final_and_nothing_is_overwritten(job):
    job.run(JOB, *TRAINING)
    assert FINAL in job.command("convert", "gpumemtrace-out").stdout
    result = json.loads(job.command("convert", job.traces()[0], "--last", "0", "--json").stdout)
    assert [pickle["path"] for pickle in result["traces"][0]["pickles"]] == [str(job.out / FINAL)]

    earlier = load_checked(job.out / "final/rank0_memory_snapshot.1.pickle")
    assert allocations(earlier) == [1000, 10, 11, 5000, 13]
    assert earlier["gpumemtrace"]["facts"]["exit_status"] == "0"
    newest = load_checked(job.out / FINAL)
    assert (allocations(newest), live_sizes(newest)) == ([], [11, 1000])


def test_a_window_opens_with_the_live_blocks_and_their_births(job):
    job.run(JOB, *TRAINING)
    births = events(job.convert(), "alloc")
    window = job.convert("--steps", "2-3")
    assert allocations(window) == [5000, 13]
    opening = [event for event in events(window, "alloc") if event.pop("synthetic", False)]
    assert opening == [births[0], births[2]]
    assert all(event["frames"] for event in opening)


def test_the_peak_and_the_oom_end_their_windows(job):
    job.run(JOB, *TRAINING, "keep=7", "oom", "keep=8")
    assert live_sizes(job.convert("--peak")) == [11, 1000, 5000]
    at_oom = job.convert("--oom")
    assert live_sizes(at_oom) == [7, 11, 1000]
    assert (events(at_oom)[-1]["action"], events(at_oom)[-1]["size"]) == ("oom", 1 << 40)


def test_steps_and_regions_are_metadata_and_annotations(job):
    actions = "keep=1 step keep=2 region=outer keep=3 region=inner keep=4 end keep=5 step keep=6 end keep=7"
    job.run(JOB, *actions.split(), DUMP_ON="none", NVML="off")  # --last counts samples too
    expected = ["set-up", "step 0", "step 0, region outer", "step 0, region inner", "step 0, region outer"]
    expected += ["step 1, region outer", "step 1"]
    for window in (["--all"], ["--steps", "1"]):
        assert [event["user_metadata"] for event in events(job.convert(*window), "alloc")] == expected

    def annotations(*window):
        return [f"{note['stage']} {note['name']}" for note in job.convert(*window)["external_annotations"]]

    assert annotations("--all") == [
        *("START step 0", "START outer", "START inner", "END inner", "END step 0"),
        *("START step 1", "END outer", "END step 1"),
    ]
    assert annotations("--steps", "1") == ["START outer", "START step 1", "END outer", "END step 1"]
    assert annotations("--last", "2") == ["START outer", "START step 1", "END outer", "END step 1"]


def test_info_gives_the_peak_of_each_step_and_region(job):
    job.run(JOB, *TRAINING, "region=eval", "temporary=2000", "end", "exit=5", status=5, DUMP_ON="none")
    (trace,) = job.info()["traces"]
    peaks = {step["number"]: step["peaks"][0]["device"] for step in trace["steps"]}
    assert peaks == {0: 1010, 1: 1011, 2: 6011, 3: 3011}
    assert [(region["name"], region["peaks"][0]["device"]) for region in trace["regions"]] == [("eval", 3011)]
    assert trace["devices"][0]["peak"]["device"]["step"] == 2
    assert (trace["ending"], trace["layers"], trace["losses"]) == ("exited", ["cuda"], [])

    text = " ".join(job.command("info", job.out).stdout.split())
    for part in (
        "exited with status 5",
        "peak device 5.87 KiB in step 2",
        "region eval: peak device 2.94 KiB",
    ):
        assert part in text


def test_names_that_are_not_utf8_give_valid_pickles_and_json(job):
    name = os.fsdecode(b"caf\xe9 \xed\xa0\x80 \xc3\xa9")
    job.run(JOB, "keep=1", f"region={name}", "keep=2", "end", DUMP_ON="none")
    shown = job.info()["traces"][0]["regions"][0]["name"]
    assert shown.startswith("caf\ufffd ") and shown.endswith(" é")
    assert events(job.convert(), "alloc")[1]["user_metadata"] == f"region {shown}"


def test_a_running_job_can_be_read_and_asked_for_a_dump(job):
    ranks = [job.start(JOB, f"keep={100 + rank}", "wait", RANK=rank, RUN="both") for rank in range(2)]
    assert [process.stdout.readline() for process in ranks] == ["waiting\n"] * 2
    assert [trace["ending"] for trace in job.info()["traces"]] == ["running"] * 2
    assert live_sizes(job.convert("--rank", "1")) == [101]

    assert json.loads(job.command("dump", job.out, "--json").stdout) == {"ranks": [0, 1]}
    assert [live_sizes(job.dump("signal_1", rank)) for rank in range(2)] == [[100], [101]]
    for process in ranks:
        process.communicate("\n")
    assert "no process is recording" in job.command("dump", job.out, status=1).stderr


def test_staging_left_in_shared_memory_is_moved_beside_the_trace(job):
    process = job.start(JOB, "keep=1", "wait", "keep=2", "kill", STAGING="shm")
    process.stdout.readline()
    staging = job.traces()[0] / "staging"
    target = Path(os.readlink(staging))
    try:
        job.convert()
        assert target.exists(), "its process still needs it"
        process.communicate("\n")
        assert live_sizes(job.convert()) == [1, 2]
        assert not target.exists() and not staging.is_symlink()
        assert live_sizes(job.convert()) == [1, 2]
    finally:
        target.unlink(missing_ok=True)


def test_convert_finishes_each_dump_once(job):
    actions = "keep=1 region=a/b keep=2 end keep=3 dump=last kill"
    job.run(JOB, *actions.split(), status=-signal.SIGKILL, CONVERT="off")
    for _ in range(2):
        job.convert()
        assert len(list(job.out.rglob("*.pickle"))) == 2
    assert (allocations(job.dump("a/b")), live_sizes(job.dump("a/b"))) == ([2], [1, 2])
    assert allocations(job.dump("last")) == [1, 2, 3]


def test_a_saved_dump_converts_without_its_ring(job):
    job.run(JOB, *TRAINING, STEPS="1-2", CONVERT="off")
    moved = (job.out / "iteration_1-2").rename(job.folder / "moved")
    job.out.rename(job.folder / "gone")
    job.command("convert", moved)
    assert allocations(load_checked(moved / "rank0_memory_snapshot.pickle")) == [11, 5000]
    assert json.loads(job.command("info", moved, "--json").stdout)["traces"][0]["ending"] == "dump"


def test_a_dump_is_whole_while_the_job_writes_on_in_its_segment(job):
    job.run(JOB, "keep=1", "dump=early", CONVERT="off")
    with max(job.out.glob("early/*/*")).open("ab") as segment:
        segment.write(b"half a chunk")
    assert job.command("convert", job.out / "early").stderr == ""
    assert live_sizes(job.dump("early")) == [1]


def test_removing_an_old_dump_spares_the_newer_pickle_that_took_its_name(job):
    actions = "keep=1 region=same keep=2 end region=same keep=3 end"
    job.run(JOB, *actions.split(), CONVERT="off")
    job.convert()
    older = min((job.out / "same").glob("*.dump-*"), key=lambda path: int(path.suffix.split("-")[1]))
    queue = job.traces()[0] / "queue"
    queue.mkdir(exist_ok=True)
    (queue / "1.remove").symlink_to(older)
    job.command("finish", job.traces()[0])
    assert not older.exists() and not any(queue.iterdir())
    assert [path.name for path in (job.out / "same").glob("*.pickle")] == ["rank0_memory_snapshot.pickle"]
    assert allocations(job.dump("same")) == [3]


def test_ranks_convert_together_with_progress_on_a_terminal_only(job):
    for rank in range(3):
        job.run(JOB, f"keep={100 + rank}", RANK=rank, RUN="all")
    assert job.command("convert", job.out).stderr == ""
    assert [live_sizes(job.dump("final", rank)) for rank in range(3)] == [[100], [101], [102]]
    assert "choose with --rank" in job.command("convert", job.out, "-o", "one.pickle", status=2).stderr

    # It cannot finish until the FIFO is read.
    os.mkfifo(job.folder / "slow.pickle")
    terminal = Terminal(job, "convert", job.out, "--rank", 1, "-o", "slow.pickle", columns=200)
    terminal.wait_for("gpumemtrace: ", " s")
    assert (job.folder / "slow.pickle").read_bytes()
    assert terminal.wait_for_end() == 0
    (line,) = terminal.text().strip().splitlines()
    assert line.startswith("slow.pickle: all events")


def test_pytorchs_own_tool_reads_the_pickle(job):
    job.run(JOB, *TRAINING, "oom", DUMP_ON="none")
    job.convert("--steps", "1-3")

    def memory_viz(action):
        command = [sys.executable, "-m", "torch.cuda._memory_viz", action, job.folder / "converted.pickle"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "total_allocated: 1011.0B" in memory_viz("stats")
    assert "raise OutOfMemoryError" in memory_viz("trace")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("convert", "PATH is required"),
        ("convert out --peak --all", "--peak and --all each choose a window"),
        ("convert out --steps 5-2", "--steps takes a step, or one range"),
        ("convert out --last many", "not 'many'"),
        ("convert out --peak-of heat", "allocated, requested, reserved or device"),
        ("info out --rank first", "--rank takes"),
        ("conevrt out", "--help lists the commands"),
    ],
)
def test_wrong_usage_is_status_2(job, arguments, complaint):
    assert complaint in job.command(*arguments.split(), status=2).stderr


def test_on_a_dump_the_peak_and_the_oom_are_its_own(job):
    steps = [f"step {n}\n{plant(1000 * (n + 1))}\nmalloc {(9 + n) * MIB}" for n in range(3)]
    play(job, *steps, "step 3", capacity=8 * MIB, STEPS=1, DUMP_ON="oom")
    job.wait_for_converters()

    def last_event(folder, window):
        path = job.folder / f"{folder}.pickle"
        job.command("convert", job.out / folder, window, "-o", path)
        return events(load_checked(path))[-1]

    assert last_event("iteration_0_oom", "--oom")["size"] == 9 * MIB
    assert last_event("iteration_1", "--oom")["size"] == 10 * MIB
    assert last_event("iteration_1", "--peak")["size"] == 2000


@pytest.mark.parametrize("command", ["convert", "analyze"])
def test_a_device_chooses_the_ranks_that_use_it(job, command):
    for rank in (0, 1):
        device = [program("device_use"), "device", rank, "alloc", 1]
        job.run(*device, devices=2, env={"RANK": str(rank)}, RUN="both")
    printed = job.command(command, job.out, "--device", 1, "-o", "chosen", "--json").stdout
    assert [trace["rank"] for trace in json.loads(printed)["traces"]] == [1]
    assert [path.name[:5] for path in (job.folder / "chosen").iterdir()] == ["rank1"]
    assert "did not use device 2" in job.command(command, job.out, "--device", 2, status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_no_partial_file(job, number):
    play(job, "malloc 1000")
    # It cannot finish the file while its message waits in a full pipe.
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    exporter = subprocess.Popen([COMMAND, "export", job.out, "-o", job.folder / "a/b.csv"], stdout=writer)
    wait_until(lambda: list(job.folder.glob("a/.*.partial")), "the partial file")
    exporter.send_signal(number)
    assert exporter.wait() == -number
    assert list((job.folder / "a").iterdir()) == []
    os.close(reader)
    os.close(writer)
