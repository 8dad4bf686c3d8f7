"""The README's commands, run as they are written, and the manual's links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, events
from pickle_rules import load_checked
from puppet import Puppet

README = (ROOT / "README.md").read_text()
BLOCKS = "".join(re.findall(r"(?s)```sh\n(.*?)```", README))
COMMANDS = [line.partition("#")[0].strip() for line in BLOCKS.splitlines()]
COMMANDS += re.findall(r"\| `(gpumemtrace .*)` \|", README)
# This very run; test_install.py; below.
RUN_ELSEWHERE = ["scripts/test", "scripts/package && pip install dist/*.whl", "scripts/demo"]


def test_the_demo(tmp_path):
    environment = os.environ | {"GPUMEMTRACE_DIR": str(tmp_path)}
    output = subprocess.check_output(
        ROOT / "scripts/demo", env=environment, stderr=subprocess.STDOUT, text=True
    )
    assert re.search(r"peak [\d.]+ MiB allocated", output)
    (pickle,) = re.findall(r"(\S+\.pickle):", output)
    assert len(events(load_checked(pickle), "alloc")) > 1000


def test_each_command_in_turn(job):
    assert set(RUN_ELSEWHERE) < set(COMMANDS)
    (job.folder / "train.py").write_text((ROOT / "scripts/demo_train.py").read_text())
    # A command that sets LD_PRELOAD would take the simulated device away.
    simulated = job.environment(preload=(), pytorch=True)["LD_PRELOAD"]
    python = job.folder / "python"
    python.write_text(f'#!/bin/sh\nLD_PRELOAD="$LD_PRELOAD:{simulated}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    path = f"{job.folder}:{BUILD / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"

    output = ""
    for command in (command for command in COMMANDS if command not in RUN_ELSEWHERE):
        hanging = Puppet(job) if command.startswith("gpumemtrace dump") else None
        if hanging:
            hanging.do("malloc 1000")
        options = {"preload": (), "pytorch": True, "env": {"PATH": path}, "CHECK_STACKS": "off"}
        output += job.run("bash", "-c", command, **options).stdout
        if hanging:
            assert events(job.dump("signal_1"), "alloc")[0]["size"] == 1000
            hanging.exit()

    assert "gpumemtrace-out/final/rank0_memory_snapshot.pickle" in output
    assert re.search(r"activations +train\.py:\d+", output)
    assert "nothing keeps growing" in output
    assert (job.folder / "report.html").exists()
    for rank in (0, 1):
        steps = {e["user_metadata"] for e in events(job.dump("iteration_2-5", rank)) if "synthetic" not in e}
        assert steps == {f"step {number}" for number in range(2, 6)}


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


PAGES = [ROOT / "README.md", ROOT / "tests/simulator/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert page.name in f"README.md {README}"
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
