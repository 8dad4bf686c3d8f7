"""`watch`, on a pseudo-terminal and without one, beside jobs that do as they are told."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import COMMAND, MIB, wait_until
from puppet import Puppet, plant, play
from terminal import Terminal

CAPACITY = 1024 * MIB
QUICKLY = ("--interval", "0.05")


def once(job, *options):
    return json.loads(job.command("watch", job.out, "--once", "--json", *options).stdout)["traces"]


def next_with(watcher, condition):
    while not condition(traces := json.loads(watcher.stdout.readline())["traces"]):
        pass
    return traces


def leak(steps):
    return [f"step {n}\nmalloc {2 * MIB + 512 * n}\n{plant(20 * MIB)}" for n in steps]


def test_a_terminal_follows_ranks_as_they_come_work_and_end(job):
    terminal = Terminal(job, "watch", job.out.name, *QUICKLY)
    terminal.wait_for("waiting", "does not exist")
    first = Puppet(job, RANK=0, RUN="r", capacity=CAPACITY)
    first.do(f"malloc {100 * MIB}")
    terminal.wait_for("RANK", "running", "100.00 MiB", "q quit")

    second = Puppet(job, RANK=1, RUN="r", capacity=CAPACITY)
    second.do(*leak(range(12)))
    shown = terminal.wait_for("    11  ", " growing")
    assert re.search(r"(?m)^> 0 +0 running +- +100.00 MiB +100.00 MiB", shown)
    assert re.search(r"(?m)^  1 +0 running +11 .* [▁-█]{12} growing$", shown)

    terminal.press("\033[B")
    terminal.wait_for("> 1", "rank 1, device 0: recent peak", "Growing by 2.00 MiB per step: ", "By line")
    terminal.press("b")
    terminal.wait_for("By birth", "step 0")
    terminal.resize(40, 6)
    terminal.wait_for("> 1 ", "q quit")

    terminal.resize(100, 24)
    first.exit()
    terminal.wait_for("exited")
    os.killpg(second.process.pid, signal.SIGKILL)
    assert terminal.wait_for_end() == 0
    assert terminal.is_as_it_was()
    assert b"killed" in terminal.received.rpartition(b"\033[?1049l")[2]


@pytest.mark.parametrize(("keys", "status"), [("q", 0), ("\x03", -signal.SIGINT)])
def test_the_terminal_is_put_back_however_it_ends(job, keys, status):
    Puppet(job).do("malloc 1000")
    terminal = Terminal(job, "watch", job.out)
    terminal.wait_for("q quit")
    assert not terminal.is_as_it_was()
    assert terminal.suspend_and_resume()
    wait_until(lambda: not terminal.is_as_it_was(), "the screen to come back")
    terminal.press(keys)
    assert terminal.wait_for_end() == status
    assert terminal.is_as_it_was()


def test_a_name_cannot_drive_the_terminal(job):
    Puppet(job).do("malloc 1000")
    folder = job.folder / "a\033[2Jb"
    folder.symlink_to(job.out)
    terminal = Terminal(job, "watch", folder.name)
    terminal.wait_for("a\\x1b[2Jb", "q quit")
    assert b"\033[2J" not in terminal.received


def test_without_a_terminal_each_change_is_a_line_until_the_job_ends(job):
    running = Puppet(job)
    running.do("step 4", f"malloc {10 * MIB}")
    watcher = job.start(COMMAND, "watch", job.out, *QUICKLY, preload=())
    pattern = (
        r"\d\d:\d\d:\d\d rank 0, device 0: running, step 4, live 10.00 MiB, reserved 10.00 MiB, headroom "
    )
    assert re.match(pattern, watcher.stdout.readline())
    running.do("step 5")
    running.exit()
    stdout, stderr = watcher.communicate()
    assert (watcher.returncode, stderr) == (0, "")
    assert "exited, step 5" in stdout.splitlines()[-1] and "\033" not in stdout


def test_it_reads_only_what_is_new_and_lets_go_of_what_the_ring_deletes(job):
    running = Puppet(job, RING="4M", STACKS="python")
    running.do("churn 2000", "step 0")
    watcher = job.start(COMMAND, "watch", job.out, "--json", *QUICKLY, preload=())
    process = Path(f"/proc/{watcher.pid}")
    first_segment = wait_until(lambda: min(job.traces()[0].glob("*.gmt"), default=None), "a segment")
    for step in range(1, 12):
        running.do("churn 2000", f"step {step}")
        next_with(watcher, lambda traces, step=step: traces[0]["step"] == step)
    assert not first_segment.exists(), "the ring never wrapped"

    def deleted_files():
        listing = subprocess.run(["ls", "-l", process / "fd"], capture_output=True, text=True, check=False)
        return [line for line in listing.stdout.splitlines() if line.endswith(" (deleted)")]

    def reading():
        fields = dict(line.split(": ") for line in (process / "io").read_text().splitlines())
        return int(fields["syscr"]), int(fields["rchar"])

    def bytes_per_hundred_reads():
        calls, before = reading()
        wait_until(lambda: reading()[0] > calls + 100, "some more looks")
        return reading()[1] - before

    wait_until(lambda: len(deleted_files()) <= 2, "the deleted segments to be closed")
    wait_until(lambda: bytes_per_hundred_reads() < 50_000, "it to read no more than headers")
    running.exit()
    assert next_with(watcher, lambda traces: traces[0]["state"] != "running")[0]["losses"] == []


LEAKING = """
import json, time, torch
net = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(3))).cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
kept = []
for step in range(12):
    torch.cuda.reset_peak_memory_stats()
    net(torch.ones(4096, 1024, device="cuda")).sum().backward()
    kept.append(torch.empty(1 << 20, device="cuda"))
    optimizer.step()
cuda = torch.cuda
figures = cuda.memory_allocated(), cuda.memory_reserved(), cuda.max_memory_allocated(), cuda.mem_get_info()[0]
print(json.dumps(figures), flush=True)
input()
"""


def test_the_figures_are_pytorchs_and_the_leak_is_named(job):
    process = job.start(sys.executable, "-c", LEAKING, capacity=CAPACITY, STACKS="python", CHECK_STACKS="off")
    live, reserved, peak, free = json.loads(process.stdout.readline())
    (trace,) = wait_until(lambda: (now := once(job))[0]["devices"][0]["free"] and now, "the driver's figures")
    (device,) = trace["devices"]
    assert (device["live"], device["reserved"], device["recent_peak"]) == (live, reserved, peak)
    assert (device["free"], device["headroom"]) == (free, free + reserved - peak)
    assert device["history"][-1] == peak and device["history_by"] == "step"
    assert {"0 (Linear)", "2 (Linear)"} <= {group["name"] for group in device["groups"]}
    assert [(g["line"], g["bytes_per_tick"]) for g in trace["growing"]] == [
        ("<string>:9 (<module>)", 4 * MIB)
    ]
    text = job.command("watch", job.out, "--once").stdout
    assert "Growing by 4.00 MiB per step: <string>:9" in text and "* (Linear)" in text


def test_bad_input_names_its_cause(job):
    assert "does not exist" in job.command("watch", job.out, status=1).stderr
    assert "seconds" in job.command("watch", job.out, "--interval", "nan", status=2).stderr
    (job.folder / "a.pickle").touch()
    assert "report reads snapshots" in job.command("watch", "a.pickle", status=1).stderr
    play(job, "malloc 1000")
    (job.out / "traces/rank1_host_1").mkdir()
    ran = job.command("watch", job.out, "--once", status=1)
    assert "exited" in ran.stdout and "unreadable" in ran.stdout and "holds nothing" in ran.stderr
