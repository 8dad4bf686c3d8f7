"""The pytest plugin of scripts/test-aarch64. Jobs get the aarch64 programs that are in $AARCH64_ROOT."""

import os
import sys
from unittest import mock

import pytest

IMPOSSIBLE = {
    "needs a compiler, a tool or a shared library that is here for x86-64": [
        "test_a_file_size_limit_",
        "test_a_stripped_library",
        "test_a_library_without_a_build_id_that_is_replaced",
        "test_nvidia_libraries_receive_the_hooks[cu",
        "test_nvidia_libraries_receive_the_hooks[nccl",
        "test_says_when_nvidias_cupti_cannot_start",
        "test_shells_and_compilers_that_inherit_the_preload",
    ],
    "scripts/test-aarch64 installs no Python 3.15": [
        "test_frames_equal_the_interpreters_own[3.15",
        "test_python_ends_while_a_daemon_threads_frames_are_read[3.15",
    ],
    "qemu refuses the clone() that starts the converter": [
        "test_the_converter_",
        "test_an_uncaught_exception_still_gets_its_reason",
        "test_an_oom_is_summarised_while_another_converter",
    ],
    "qemu's posix_spawn() cannot report an error": [
        "test_a_job_that_cannot_start",
        "test_an_unusable_python_is_a_problem",
    ],
    "qemu has a thread of its own": [
        "test_a_program_without_cuda_gets_no_file_thread",
        "test_a_main_that_ends_in_pthread_exit",
        "test_a_stopped_recorder_does_not_outlive",
    ],
    "qemu renumbers the real-time signals that come from outside": [
        "test_a_signal_reaches_the_job",
        "test_under_run_a_signal_arrives_once",
    ],
    "qemu hangs or aborts on a SIGBUS that is blocked, ignored or raised again": [
        "test_the_job_s_own_bus_error_does_what_it_did"
    ],
    "getcwd() fails under qemu in a mount namespace that was entered": [
        "test_doctor_says_when_there_is_no_room"
    ],
    "qemu reverses the environment": ["test_bad_settings_and_an_unusable_folder"],
    "qemu does not reuse addresses": ["test_another_library_at_an_unloaded_ones_address"],
    "too slow under qemu": [
        "test_a_hundred_wraps",
        "test_the_history_outlasts_the_ring_and_stays_",
        "test_a_window_larger_than_the_ring",
        "test_sixteen_threads",
    ],
    "fails under qemu without the recorder too": ["test_forks_while_threads_allocate_and_load"],
}


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, names in IMPOSSIBLE.items():
            if item.name.startswith(tuple(names)):
                item.add_marker(pytest.mark.skip(reason))


@pytest.fixture(scope="session", autouse=True)
def emulated_jobs():
    from harness import Job, wait_until  # only after conftest.py has had its assertions rewritten

    root = os.environ["AARCH64_ROOT"]
    path = f"{root}/bin:{root}/usr/bin:{os.environ['PATH']}"
    start = Job.start

    def start_emulated(job, *command, env=None, **options):
        if sys.executable in command:
            pytest.skip("needs the tests' own Python or PyTorch, which are for x86-64")
        return start(job, *command, env={"PATH": path} | (env or {}), **options)

    # The library cannot start the converter, so a test that waits for it does.
    def while_converting(wait):
        def convert_and_wait(job, *arguments, **options):
            def convert_then_check(condition):
                for trace in job.traces():
                    job.command("finish", trace)
                return condition()

            def wait_converting(condition, what):
                return wait_until(lambda: convert_then_check(condition), what)

            with mock.patch("harness.wait_until", wait_converting):
                return wait(job, *arguments, **options)

        return convert_and_wait

    Job.start = start_emulated
    Job.dump = while_converting(Job.dump)
    Job.wait_for_converters = while_converting(Job.wait_for_converters)
