"""A hint names a command that exists, is given once, and does not ask for what was just done."""

import re
import signal

from harness import COMMAND, MIB, ROOT, program
from puppet import plant, play


def test_every_command_and_flag_that_a_message_names_exists(job):
    named = set()
    for path in (path for top in ("converter", "preload", "format") for path in (ROOT / top).rglob("*.cpp")):
        code = re.sub(r'"\s+"', "", re.sub(r"(?m)^\s*//.*", "", path.read_text()))
        for text in re.findall(r'"((?:[^"\\\n]|\\.)*)"', code):
            for command, rest in re.findall(r"(?:`|: )gpumemtrace ([a-z]+)((?:(?!gpumemtrace).)*)", text):
                named |= {(command, flag) for flag in ["--help", *re.findall(r"--[a-z][a-z-]*", rest)]}
    assert {("dump", "--holders"), ("convert", "--steps")} < named
    helps = {command: job.command(command, "--help").stdout for command in {command for command, _ in named}}
    assert [pair for pair in named if f"gpumemtrace {pair[0]}" not in helps[pair[0]]] == []
    assert [pair for pair in named if not re.search(rf"{pair[1]}\b", helps[pair[0]])] == []


def test_an_oom_under_run_ends_with_one_hint(job):
    options = {"preload": (), "capacity": 250 * MIB, "status": 128 + signal.SIGABRT}
    lines = job.run(COMMAND, "run", "--", program("uncaught_oom"), **options).stderr.splitlines()
    assert any("Likely cause" in line for line in lines)
    assert [line for line in lines if "next: " in line] == [lines[-1]]
    assert lines[-1] == "gpumemtrace: next: gpumemtrace report gpumemtrace-out"


def test_leaks_names_the_next_step_once_and_only_for_a_leak(job):
    for rank in (0, 1):
        play(
            job,
            *(f"step {n}\nmalloc {2 * MIB + 512 * n}\n{plant(MIB)}\n{plant(MIB)}" for n in range(12)),
            RANK=rank,
            RUN="r",
        )
    play(job, *(f"step {n}\n{plant(MIB)}" for n in range(12)), RANK=2, RUN="r")
    assert (
        job.command("leaks", job.out.name).stderr == "gpumemtrace: next: gpumemtrace report gpumemtrace-out\n"
    )
    assert job.command("leaks", job.out.name, "--rank", 2).stderr == ""
