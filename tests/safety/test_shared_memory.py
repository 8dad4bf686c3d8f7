"""Staging in /dev/shm leaves the job its room, and is reclaimed. Each test has a /dev/shm of its own."""

import json
import os
import shutil
import stat
import subprocess
import time
from pathlib import Path

import pytest
from harness import COMMAND, MIB, program, wait_until
from puppet import FAULTY_DISK, freed_sizes, plant

HOME_IN_HEADER = slice(1024, 4096)


class Container:
    def __init__(self, job, size):
        self.job = job
        mount = f"mount -t tmpfs -o size={size} none /dev/shm && echo mounted && read line"
        holder = job.start("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, preload=())
        assert holder.stdout.readline() == "mounted\n", holder.stderr.read()
        self.enter = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
            f"--wd={job.folder}",
        ]
        self.shm = Path(f"/proc/{holder.pid}/root/dev/shm")

    def start(self, *lines, **options):
        process = self.job.start(*self.enter, program("puppet"), STAGING="shm", **options)
        self.tell(process, *lines)
        return process

    def tell(self, process, *lines):
        print(*lines, "say done", sep="\n", file=process.stdin, flush=True)
        assert "done\n" in iter(process.stdout.readline, ""), process.stderr.read()

    def strand(self, size, **options):
        """Kills a job whose last call is nowhere but in its staging file, and returns that file."""
        before = set(self.shm.iterdir())
        process = self.start("malloc 5", "churn 4500", preload=FAULTY_DISK, **options)
        (self.job.folder / "stalled").touch()
        self.tell(process, plant(size))
        process.kill()
        process.communicate()
        (self.job.folder / "stalled").unlink()
        (staged,) = set(self.shm.iterdir()) - before
        return staged

    def run_another(self, **options):
        self.start("malloc 1", **{"DIR": "another"} | options).communicate("")

    def command(self, *arguments):
        return self.job.run(*self.enter, COMMAND, *arguments, preload=())


@pytest.fixture
def docker(job):
    return Container(job, "64m")


def forget_home(staged):
    """Makes it a file that does not name its trace's folder, as in format version 1."""
    with staged.open("r+b") as file:
        file.seek(HOME_IN_HEADER.start)
        file.write(bytes(HOME_IN_HEADER.stop - HOME_IN_HEADER.start))
    staged.chmod(0o644)


def test_many_ranks_leave_most_of_it_to_the_job(job, docker):
    ranks = [docker.start(plant(1001), env={"RANK": str(rank)}, RUN="one") for rank in range(20)]
    files = list(docker.shm.iterdir())
    assert 8 <= len(files) < len(ranks)
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    (docker.shm / "batch").write_bytes(bytes(46 * MIB))

    told = [rank.communicate("")[1].count("a kill loses the last quarter second") for rank in ranks]
    assert told == [0] * len(files) + [1] * (len(ranks) - len(files))
    assert [path.name for path in docker.shm.iterdir()] == ["batch"]
    assert freed_sizes(job.convert("--all", "--rank", 19)) == [1001]


def test_doctor_says_when_there_is_no_room(job):
    result = job.run(*Container(job, "8m").enter, COMMAND, "doctor", "--json", preload=(), STAGING="shm")
    (check,) = [check for check in json.loads(result.stdout)["checks"] if check["topic"] == "staging"]
    assert check["status"] == "limited" and "no room" in check["text"]


def test_the_next_job_brings_a_killed_one_s_tail_home(job, docker):
    staged = docker.strand(1001)
    (trace,) = job.traces()
    trace.rename(trace.with_name(trace.name.replace("rank0", "rank3")))  # as when the rank comes late
    living = docker.start(plant(1002), DIR="another")
    wait_until(lambda: not staged.exists(), "the file to go")
    assert freed_sizes(job.convert()) == [1001]

    (own,) = docker.shm.iterdir()
    docker.run_another()
    assert list(docker.shm.iterdir()) == [own] and own.stat().st_blocks * 512 > MIB
    assert living.poll() is None


def test_a_file_without_a_home_is_shrunk_until_its_trace_is_found(job, docker):
    staged = docker.strand(1001)
    forget_home(staged)
    docker.run_another()
    assert stat.S_IMODE(staged.stat().st_mode) == 0o600
    assert staged.stat().st_blocks * 512 < staged.stat().st_size

    (trace,) = job.traces()
    docker.run_another(DIR=job.out)
    assert not staged.exists()
    job.out = trace
    assert freed_sizes(job.convert()) == [1001]


def test_the_tail_of_a_moved_trace_is_kept(job, docker):
    staged = docker.strand(1001)
    job.out = job.out.rename(job.folder / "crashed")
    docker.run_another()
    docker.command("convert", job.out)
    assert not staged.exists()
    assert freed_sizes(job.convert()) == [1001]


def test_only_staging_files_without_a_trace_expire(job, docker):
    staged = docker.strand(1001)
    shutil.rmtree(job.out)
    docker.run_another()
    assert staged.exists()

    (docker.shm / "gpumemtrace-never-begun").touch()
    (docker.shm / "gpumemtrace-notes").write_text("someone's notes")
    (docker.shm / "torch_123").touch()
    subprocess.run(["mkfifo", docker.shm / "gpumemtrace-fifo"], check=True)
    last_month = time.time() - 30 * 24 * 3600
    for path in docker.shm.iterdir():
        os.utime(path, (last_month, last_month))
    docker.run_another()
    assert {path.name for path in docker.shm.iterdir()} == {
        "gpumemtrace-notes",
        "gpumemtrace-fifo",
        "torch_123",
    }
