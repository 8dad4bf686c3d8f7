"""What others do to a running job's files does not reach the job, and its own SIGBUS is its own."""

import os
import signal
import subprocess
import sys

import pytest
from harness import BUILD, live_blocks, program, wait_until
from puppet import Puppet, freed_sizes, plant, play

HANDLERS = [
    "none",
    "ignore",
    "block",
    "report",
    "mend",
    "late-block",
    "late-report",
    "late-mend",
    "late-mend-undone",
]
LOST = "staging file was truncated or overwritten"


def live_sizes(snapshot):
    return sorted(block["size"] for block in live_blocks(snapshot))


def outcome(job, *command, **options):
    process = job.start(*command, **options)
    stdout, stderr = process.communicate("", timeout=60)
    return process.returncode, stdout, stderr.count("Fatal Python error: Bus error")


@pytest.mark.parametrize("handler", HANDLERS)
def test_a_truncated_staging_file_loses_nothing(job, handler):
    command = [BUILD / "tests/jobs/hazards/bus_errors", handler, "truncate"]
    untraced, traced = job.run(*command, preload=()), job.run(*command)
    assert untraced.stdout == traced.stdout and "cut the file short" in traced.stderr
    assert live_sizes(job.convert()) == [1001, 1002, 1003]


def test_a_handler_of_a_moment_ago_may_report_the_fault_but_the_job_lives(job):
    job.run(BUILD / "tests/jobs/hazards/bus_errors", "sudden-report", "truncate")
    assert live_sizes(job.convert()) == [1001, 1002, 1003]


@pytest.mark.parametrize("event", ["fault", "send", "truncate-fault"])
@pytest.mark.parametrize("handler", HANDLERS)
def test_the_job_s_own_bus_error_does_what_it_did(job, handler, event):
    command = [BUILD / "tests/jobs/hazards/bus_errors", handler, event]
    assert outcome(job, *command, preload=()) == outcome(job, *command)


@pytest.mark.parametrize("early", [True, False])
def test_faulthandler_reports_the_job_s_fault_alone(job, early):
    source = f"""
import ctypes, faulthandler, glob, mmap, os, resource, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def allocate():
    print(ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8)), flush=True)
if {early}: faulthandler.enable()
allocate()
faulthandler.enable()
time.sleep(0.03)
for path in glob.glob("gpumemtrace-out/traces/*/staging"): os.truncate(path, 0)
allocate()
file = os.memfd_create("own")
os.ftruncate(file, 1)
page = mmap.mmap(file, 1)
os.ftruncate(file, 0)
page[0]
"""
    command = [sys.executable, "-c", source]
    assert outcome(job, *command, preload=()) == outcome(job, *command) == (-signal.SIGBUS, "0\n0\n", 1)
    assert job.traces()


@pytest.mark.parametrize("how", ["truncate", "copy"])
def test_the_loss_is_told_once_and_a_later_kill_is_read_rightly(job, how):
    puppet = Puppet(job)
    puppet.do("malloc 1001")
    staging = job.traces()[0] / "staging"
    subprocess.run(["cp", "-a", staging, job.folder / "copy"], check=True)
    puppet.do("malloc 1002")
    if how == "copy":
        subprocess.run(["cp", "-a", job.folder / "copy", staging], check=True)
    else:
        os.truncate(staging, 0)
    wait_until(staging.is_symlink, "the loss to be noticed")
    puppet.do(plant(1003))
    wait_until(lambda: freed_sizes(job.convert()) == [1003], "the last call to be stored")
    puppet.process.kill()
    assert puppet.process.communicate()[1].count(LOST) == 1
    assert live_sizes(job.convert()) == [1001, 1002]
    assert "out of reach" in job.command("convert", job.out).stderr


def test_truncation_under_load_loses_no_event(job):
    process = job.start(program("puppet"), NVML="off")
    print("malloc 1001", "churn 20000", sep="\n", file=process.stdin, flush=True)
    process.stdout.readline()
    os.truncate(job.traces()[0] / "staging", 5000)
    assert process.communicate("")[1].count(LOST) <= 1
    assert process.returncode == 0
    (info,) = job.info()["traces"]
    assert (info["events"], info["lost_events"]) == (2 + 20000 * 5 // 2, 0)


def test_a_fifo_in_a_dump_hangs_no_command(job):
    play(job, "malloc 1001", "dump one")
    job.dump("one")
    job.wait_for_converters()
    (note,) = job.out.glob("one/*/converted")
    note.unlink()
    os.mkfifo(note)
    assert "not a regular file" in job.command("convert", job.out / "one", status=1).stderr


def test_an_older_copy_over_the_whole_folder_keeps_the_live_state(job):
    puppet = Puppet(job, NVML="off")
    puppet.do("malloc 1001")
    segment = wait_until(lambda: next(job.traces()[0].glob("*.gmt"), None), "the first segment")
    subprocess.run(["cp", "-a", job.out, job.folder / "copy"], check=True)
    size = segment.stat().st_size
    puppet.do("malloc 1002")
    wait_until(lambda: segment.stat().st_size > size, "the segment to grow")
    subprocess.run(["cp", "-aT", job.folder / "copy", job.out], check=True)
    puppet.do("malloc 1003")
    wait_until(lambda: puppet.do(plant(5)) or len(list(segment.parent.glob("*.gmt"))) > 1, "a new segment")
    puppet.do(plant(5))
    assert puppet.exit().count("it starts again") == 1
    assert live_sizes(job.convert(status=3)) == [1001, 1002, 1003]
