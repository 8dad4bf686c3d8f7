"""Runs the guides' commands as they stand in the pages, and compares the output with what the pages show.

In a `console` block, a line that begins with `$ ` is a command, and its output follows. `[...]` leaves out
part of a line, or any number of lines where it stands alone. A page's `scripts/simulate` names its device.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT

GUIDES = ROOT / "docs/guides"
OMISSION = "[...]"
QUICK = ["other-jobs.md"]  # the others use models of real size


def sessions(text):
    """Each command, with the lines that are shown after it."""
    blocks = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", text))
    parts = [part.splitlines() for part in re.split(r"(?m)^\$ ", blocks)]
    assert parts[0] == [], "output before any command"
    return [(lines[0], lines[1:]) for lines in parts[1:]]


def is_shown_by(shown, output):
    pattern = "".join(
        r"(?:.*\n)*?" if line == OMISSION else ".*".join(map(re.escape, line.split(OMISSION))) + r"\n"
        for line in shown
    )
    return re.fullmatch(pattern, output) is not None


def faults_of(job, text):
    gibibytes, devices = re.search(
        r"scripts/simulate --capacity (\d+)GiB(?: --devices (\d+))?", text
    ).groups()
    path = f"{BUILD / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    options = {"capacity": int(gibibytes) << 30, "devices": int(devices or 1), "env": {"PATH": path}}
    commands, faults, status = sessions(text), [], 0
    assert commands
    for (command, shown), (following, _) in zip(commands, [*commands[1:], ("", [])], strict=True):
        line = f"exec 2>&1; (exit {status}); {command}"
        process = job.start("bash", "-c", line, preload=(), pytorch=True, CHECK_STACKS="off", **options)
        output, status = process.communicate(timeout=1800)[0], process.returncode
        shows_failure = following == "echo $?" or re.search("(?i)out of memory", "".join(shown))
        if not is_shown_by(shown, output) or (status != 0 and not shows_failure):
            faults.append(f"$ {command}\n{output}(exit status {status})")
    return faults


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.name in QUICK else [pytest.mark.long])
        for page in sorted(GUIDES.glob("*.md"))
    ],
)
def test_a_guide_shows_what_its_commands_print(job, page):
    shutil.copytree(GUIDES / "jobs", job.folder, dirs_exist_ok=True)
    if faults := faults_of(job, page.read_text()):
        pytest.fail("\n\n".join([f"{page.name} does not show this output:", *faults]), pytrace=False)


@pytest.mark.parametrize(
    ("session", "is_true"),
    [
        ("$ seq 10 13\n10\n11\n12\n13", True),
        ("$ seq 10 13\n[...]\n[...]2\n[...]", True),
        ("$ false\n$ echo $?\n1", True),
        ("$ seq 10 13\n10\n11\n12\n14", False),
        ("$ seq 10 13\n10\n11\n12", False),
        ("$ seq 10 13\n10\n1[...]3", False),
        ("$ seq 10 13\n[...]\n12\n[...]\n11\n[...]", False),
        ("$ echo 1x5\n1.5", False),
        ("$ echo complaint >&2", False),
        ("$ false\n[...]", False),
    ],
)
def test_a_page_that_is_untrue_fails(job, session, is_true):
    page = f"`scripts/simulate --capacity 1GiB`\n```console\n{session}\n```\n"
    assert (faults_of(job, page) == []) == is_true


def test_the_readme_s_verdict_is_a_guide_s():
    guide = sessions((GUIDES / "fit-a-model.md").read_text())
    quoted = sessions((ROOT / "README.md").read_text())
    assert quoted
    for command, shown in quoted:
        assert is_shown_by(shown, "".join(f"{line}\n" for line in dict(guide)[command]))
