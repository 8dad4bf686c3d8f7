"""Dumps on a signal, a request, an OOM and the exit, and the converter process that finishes them."""

import fcntl
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import LIBRARY, MIB, events, live_blocks, program, python_frames, script, wait_until
from pickle_rules import load_checked
from planting import planted
from puppet import FAULTY_DISK, Puppet, freed_sizes, plant, play

DUMP_SIGNAL = signal.SIGRTMIN + 7
ALLOCATE = "import ctypes, signal; ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), 1234)\n"


def test_a_signal_dumps_a_job_that_hangs_holding_the_gil(job):
    hang = "print(flush=True)\nlock = ctypes.create_string_buffer(64)\n"
    hang += "while True: ctypes.PyDLL(None).pthread_mutex_lock(lock)"
    process = job.start(sys.executable, "-c", ALLOCATE + hang)
    process.stdout.readline()
    for number in (1, 2):
        process.send_signal(DUMP_SIGNAL)
        assert [block["size"] for block in live_blocks(job.dump(f"signal_{number}"))] == [1234]
    assert process.poll() is None


def test_the_hosts_own_handler_keeps_working(job):
    # The handler may run inside a print(), which is not reentrant.
    host = "import os, time\nsignal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'handled\\n'))\n"
    host += "os.write(1, b'\\n')\nwhile True: time.sleep(0.01)"
    process = job.start(sys.executable, "-c", ALLOCATE + host, SIGNAL="SIGUSR1")
    process.stdout.readline()

    def signal_and_look():
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "handled\n"
        return (job.out / "signal_1").exists()

    wait_until(signal_and_look, "a dump as well")


def test_with_the_signal_off_it_is_not_caught(job):
    puppet = Puppet(job, SIGNAL="off")
    puppet.do("malloc 5")
    puppet.process.send_signal(DUMP_SIGNAL)
    assert puppet.process.wait() == -DUMP_SIGNAL


def test_the_dump_command_reaches_every_rank(job):
    puppets = [Puppet(job, env={"RANK": str(rank)}) for rank in range(2)]
    for rank, puppet in enumerate(puppets):
        puppet.do(plant(1000 + rank))
    job.command("dump", job.out)
    assert [freed_sizes(job.dump("signal_1", rank)) for rank in range(2)] == [[1000], [1001]]


def test_a_fatal_oom_in_pytorch(job):
    options = {"capacity": 1024 * MIB, "status": 1}
    untraced = job.run(*script("run_out_of_memory"), "fatal", preload=(), **options).stderr
    traced = job.run(*script("run_out_of_memory"), "fatal", **options).stderr
    assert traced.count("[gpumemtrace rank 0] out of memory; dump in") == 1
    assert "run_out_of_memory.py:" in traced  # the short report, with the line at fault
    own_lines = "".join(line for line in traced.splitlines(True) if not line.startswith("[gpumemtrace"))
    assert untraced[untraced.index("Traceback") :] in own_lines

    for folder in ("iteration_7_oom", "iteration_7_exit"):
        snapshot = job.dump(folder)
        oom = events(snapshot)[-1]
        assert (oom["action"], oom["size"]) == ("oom", 800 * MIB)
        assert python_frames(oom["frames"])[0][1] == "empty"
        assert len(events(snapshot, "oom")) == 1  # the retries that succeeded are none
        assert planted(snapshot) == list(range(8))
        assert [block["size"] for block in live_blocks(snapshot)] == [300 * MIB]


def test_a_thousand_caught_ooms_give_a_handful_of_dumps(job):
    job.run(*script("run_out_of_memory"), "search", capacity=1024 * MIB)
    job.wait_for_converters()
    assert [path.name for path in job.out.glob("iteration*")] == ["iteration_0_oom"]
    requests = sorted(events(load_checked(path))[-1]["size"] // MIB for path in job.out.rglob("*.pickle"))
    assert requests == [2000, 2002, 2004, 3998]
    assert events(job.dump("iteration_0_oom"))[-1]["size"] == 3998 * MIB


def test_an_uncaught_exception_still_gets_its_reason_and_pickle(job):
    stderr = job.run(program("uncaught_oom"), capacity=250 * MIB, status=-signal.SIGABRT).stderr
    assert "Likely cause: Live CUDA allocations hold 200.00 MiB" in stderr
    assert stderr.endswith("the program's own handler\n")
    assert events(job.dump("iteration_0_exit"))[-1]["action"] == "oom"


def test_an_oom_from_a_cuda_call(job):
    assert play(job, "malloc 1000", f"malloc {9 * MIB}", "free 1000", capacity=8 * MIB).stdout == "0\n2\n"
    snapshot = job.dump("iteration_0_oom")
    assert events(snapshot)[-1]["size"] == 9 * MIB
    assert any(frame["filename"].endswith("puppet.cpp") for frame in events(snapshot)[-1]["frames"])
    assert [block["size"] for block in live_blocks(snapshot)] == [1000]
    assert not (job.out / "iteration_0_exit").exists()


def test_dump_on_chooses_the_triggers(job):
    play(job, "begin a", plant(1000), "end", f"malloc {9 * MIB}", capacity=8 * MIB, DUMP_ON="Exit")
    assert freed_sizes(job.dump("final")) == [1000]
    assert sorted(path.name for path in job.out.iterdir()) == ["final", "traces"]


def test_the_converter_is_detached_from_the_job(job):
    spy = job.folder / "spy"
    tell_pid = f"print(os.getpid(), file=(kept := open('{job.folder}/pid', 'w')), flush=True)"
    spy.write_text(f"#!{sys.executable}\nimport os, time\n{tell_pid}\ntime.sleep(600)")
    spy.chmod(0o755)
    # The pipe through tee closes only if the converter has not inherited it.
    process = job.start("sh", "-c", f"{program('puppet')} 7>inherited 2>&1 | tee log", CONVERTER=spy)
    process.stdin.write("malloc 5\ndump now\n")
    process.stdin.flush()
    pid = int(
        wait_until(
            lambda: (job.folder / "pid").exists() and (job.folder / "pid").read_text(), "the converter"
        )
    )
    try:
        assert os.getsid(pid) != process.pid
        opened = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
        assert opened <= {"/dev/null", str(job.traces()[0] / "converter.log"), str(job.folder / "pid")}
        assert b"LD_PRELOAD" not in Path(f"/proc/{pid}/environ").read_bytes()
        wait_until(lambda: os.getpriority(os.PRIO_PROCESS, pid) > 0, "a low priority")
        stdout, _ = process.communicate("wait\n", timeout=60)
        assert "\n-1\n" in stdout  # the job has no child to wait for
    finally:
        os.kill(pid, signal.SIGKILL)


def test_the_converter_survives_a_killed_process_group(job):
    puppet = Puppet(job)
    puppet.do(plant(1000), "churn 50000", "dump big")
    wait_until(lambda: any(job.out.glob("traces/*/converter.lock")), "the converter")
    os.killpg(puppet.process.pid, signal.SIGKILL)
    assert freed_sizes(job.dump("big")) == [1000]


def test_without_the_command_the_dump_is_kept_as_a_trace(job):
    alone = shutil.copy(LIBRARY, job.folder)
    stderr = play(job, plant(1000), "dump a", "dump b", preload=[alone], env={"PATH": "/nowhere"}).stderr
    assert stderr.count("cannot find the gpumemtrace command") == 1
    assert not any(job.out.rglob("*.pickle"))
    job.command("convert", job.out / "a")
    assert freed_sizes(job.dump("a")) == [1000]


def test_dumping_stops_before_the_disk_is_full(job):
    (job.folder / "nearly-full").touch()
    stderr = play(job, plant(1000), "dump a", "dump b", preload=FAULTY_DISK).stderr
    assert stderr.count("dumping stops") == 1
    assert [path.name for path in job.out.iterdir()] == ["traces"]


def test_dumps_that_keep_would_delete_are_never_made(job):
    steps = [line for step in range(2000) for line in ("step", plant(1000 + step))]
    stderr = play(job, *steps, EVERY=1, KEEP=3, DUMP_ON="none").stderr
    job.wait_for_converters()
    assert sorted(path.name for path in job.out.glob("iteration_*")) == [
        f"iteration_{n}" for n in (1997, 1998, 1999)
    ]
    assert freed_sizes(job.dump("iteration_1998")) == [2998]
    assert stderr.count("dump in") < 1000


@pytest.mark.long
def test_a_flood_of_regions_loses_no_event(job):
    regions = [line for number in range(100_000) for line in (f"begin r{number}", plant(1000), "end")]
    play(job, *regions, KEEP=2, DUMP_ON="region", LOG="quiet")
    job.wait_for_converters()
    assert sorted(path.name for path in job.out.glob("r*")) == ["r99998", "r99999"]
    assert freed_sizes(job.convert()) == [1000] * 100_000


def test_an_oom_is_summarised_while_another_converter_has_the_queue(job):
    puppet = Puppet(job, capacity=64 * MIB)
    puppet.do("malloc 1000")
    with (job.traces()[0] / "converter.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        puppet.do(f"malloc {128 * MIB}")
        assert "128.00 MiB" in puppet.exit()
        assert not list(job.out.glob("iteration_0_oom/*.pickle"))
