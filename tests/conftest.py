import contextlib
import os
import signal

import pytest

pytest.register_assert_rewrite("cuda_books", "harness", "pickle_rules")

from harness import Job  # noqa: E402


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    for process in job.processes:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
