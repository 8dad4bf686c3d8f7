"""The ring wraps, the job is killed and the writer stalls: what remains is exact, or says what is missing."""

import contextlib
import os
import random
import signal
import struct
import time
from pathlib import Path

import pytest
from harness import MIB, Job, events, live_blocks, program, wait_until
from puppet import FAULTY_DISK, Puppet, freed_sizes, plant, play


def folder_bytes(folder):
    total = 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def resident_bytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def segment_numbers(trace):
    return sorted(int(path.stem.split("-")[1]) for path in trace.glob("segment-*.gmt"))


def test_a_hundred_wraps_keep_the_state_and_stay_flat(job):
    puppet = Puppet(job, RING="4MiB")
    puppet.do("malloc 123456", "malloc 7000000", "free 7000000")
    (trace,) = job.traces()
    rounds, ram, wraps = 0, [], 0
    while wraps < 100:
        puppet.do("churn 15000")
        rounds += 15000
        assert folder_bytes(trace) <= 4 * MIB
        ram.append(resident_bytes(puppet.process))
        numbers = segment_numbers(trace)
        wraps = numbers[0] // (len(numbers) + 1)
    puppet.exit()

    assert max(ram) - max(ram[: len(ram) // 4]) < 2 * MIB
    assert not (trace / "staging").exists()
    (block,) = live_blocks(job.convert("--last", "10"))
    assert block["size"] == 123456
    assert any(frame["filename"].endswith("puppet.cpp") for frame in block["frames"])
    (info,) = job.info()["traces"]
    assert info["devices"][0]["current"]["device"] == 123456
    assert info["devices"][0]["peak"]["device"]["bytes"] == 7123456
    assert info["events"] >= 3 + rounds * 5 // 2
    assert info["held"]["begin"] > 0
    assert info["lost_events"] == 0


@pytest.mark.parametrize("batch", range(4))
def test_a_kill_loses_no_call_that_had_returned(tmp_path, batch):
    wrapped = 0
    for seed in range(25 * batch, 25 * batch + 25):
        job = Job(tmp_path / str(seed))
        job.folder.mkdir()
        counter = job.folder / "counter"
        counter.write_bytes(bytes(8))

        def returned(counter=counter):
            return struct.unpack("Q", counter.read_bytes())[0]

        moment = random.Random(seed).randrange(1, 20000)
        process = job.start(program("count_calls"), counter, RING="4MiB")
        while returned() < moment and process.poll() is None:
            time.sleep(0.0005)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL

        snapshot = job.convert("--last", "400")
        calls = [
            2 * e["size"] - (e["action"] == "alloc")
            for e in events(snapshot)
            if e["action"] in ("alloc", "free_completed")
        ]
        assert calls[-1] - returned() in (0, 1), seed  # one more may have been recorded, but not returned yet
        assert calls == list(range(calls[0], calls[-1] + 1)), seed
        assert snapshot["gpumemtrace"]["ending"] == "killed"
        assert not snapshot["gpumemtrace"]["gaps"]
        wrapped += snapshot["gpumemtrace"]["held"]["begin"] > 0
    assert wrapped > 0


@pytest.mark.parametrize("fault", ["stalled", "full"])
def test_a_stalled_writer_gives_a_gap_and_no_false_leak(job, fault):
    puppet = Puppet(job, RING="16MiB", preload=FAULTY_DISK)
    puppet.do("malloc 1001", "malloc 1002")
    (job.folder / fault).touch()
    puppet.do("churn 15000", "free 1001", "malloc 1003", plant(5000000))
    (job.folder / fault).unlink()
    wait_until(lambda: len(segment_numbers(job.traces()[0])) > 1, "the writer to resume")
    puppet.do(plant(1004))
    stderr = puppet.exit()

    assert stderr.count("stalled" if fault == "stalled" else "No space left on device") == 1
    snapshot = job.convert(status=3)
    assert sorted(block["size"] for block in live_blocks(snapshot)) == [1002, 1003]
    assert all(block["frames"] for block in live_blocks(snapshot))
    assert freed_sizes(snapshot) == [1001, 1004]
    (info,) = job.info(status=3)["traces"]
    (gap,) = info["gaps"]
    assert gap["end"] - gap["begin"] == info["lost_events"] > 0
    assert info["devices"][0]["peak"]["device"]["bytes"] == 1002 + 1003 + 5000000


def test_a_kill_during_a_stall_counts_what_was_lost(job):
    (job.folder / "stalled").touch()
    play(job, "malloc 1001", "churn 15000", "kill", RING="4MiB", preload=FAULTY_DISK, status=-signal.SIGKILL)
    (info,) = job.info(status=3)["traces"]
    assert info["gaps"][-1]["end"] >= 1 + 15000 * 5 // 2 > info["gaps"][-1]["begin"] > 0
    assert 1001 in [block["size"] for block in live_blocks(job.convert(status=3))]


def test_on_a_network_disk_the_tail_is_staged_in_shared_memory(job):
    (job.folder / "nfs").touch()
    puppet = Puppet(job, preload=FAULTY_DISK)
    puppet.do(plant(1001))
    staged = (job.traces()[0] / "staging").readlink()
    assert staged.parent == Path("/dev/shm")
    puppet.process.kill()
    puppet.process.communicate()
    assert freed_sizes(job.convert()) == [1001]
    assert not staged.exists()


def test_a_running_job_can_be_converted(job):
    puppet = Puppet(job)
    puppet.do(plant(1001), "malloc 1002")
    snapshot = job.convert()
    assert snapshot["gpumemtrace"]["ending"] == "running"
    assert freed_sizes(snapshot) == [1001]
    assert [block["size"] for block in live_blocks(snapshot)] == [1002]
