import contextlib
import os
import signal

import pytest

pytest.register_assert_rewrite("cuda_books", "harness", "pickle_rules")

from harness import REAL_GPUS, Job  # noqa: E402

# A job inherits a signal that is ignored, as under nohup, but not a handler.
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
if not REAL_GPUS:
    for name in [name for name in os.environ if name.startswith(("CUDASIM_", "CUDA_VISIBLE_DEVICES"))]:
        del os.environ[name]


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    for process in job.processes:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
