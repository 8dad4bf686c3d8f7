"""The pytest plugin of scripts/test-aarch64. Jobs get the aarch64 programs that are in $AARCH64_ROOT."""

import os
import sys

import pytest

# By the start of their names.
IMPOSSIBLE = {
    "test_placeholder": "",
}


def pytest_collection_modifyitems(items):
    for item in items:
        for name, reason in IMPOSSIBLE.items():
            if item.name.startswith(name):
                item.add_marker(pytest.mark.skip(reason))


@pytest.fixture(scope="session", autouse=True)
def emulated_jobs():
    from harness import Job  # only after conftest.py has had its assertions rewritten

    root = os.environ["AARCH64_ROOT"]
    path = f"{root}/bin:{root}/usr/bin:{os.environ['PATH']}"
    start = Job.start

    def start_emulated(job, *command, env=None, **options):
        if sys.executable in command:
            pytest.skip("needs the tests' own Python or PyTorch, which are for x86-64")
        return start(job, *command, env={"PATH": path} | (env or {}), **options)

    # qemu refuses the clone() with which the library starts the converter, so the test starts it.
    def after_finishing(wait):
        def finish_and_wait(job, *arguments, **options):
            for trace in job.traces():
                job.command("finish", trace)
            return wait(job, *arguments, **options)

        return finish_and_wait

    Job.start = start_emulated
    Job.dump = after_finishing(Job.dump)
    Job.wait_for_converters = after_finishing(Job.wait_for_converters)
