"""The pytest plugin of scripts/test-aarch64: jobs get aarch64 programs from $AARCH64_ROOT."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import Job

AARCH64 = (183).to_bytes(2, "little")  # e_machine


def is_native_to_the_host(program):
    with open(program, "rb") as file:
        header = file.read(20)
    return header.startswith(b"\x7fELF") and header[18:] != AARCH64


@pytest.fixture(autouse=True)
def aarch64_jobs(monkeypatch):
    root = Path(os.environ["AARCH64_ROOT"])
    path = f"{root}/bin:{root}/usr/bin:{os.environ['PATH']}"
    start = Job.start

    def start_emulated(job, *command, env=None, **options):
        program = shutil.which(command[0], path=path)
        if sys.executable in command or (program and is_native_to_the_host(program)):
            pytest.skip(f"no aarch64 build of {'PyTorch' if sys.executable in command else command[0]}")
        return start(job, *command, env={"PATH": path} | (env or {}), **options)

    monkeypatch.setattr(Job, "start", start_emulated)
