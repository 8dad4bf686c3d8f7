"""The driver's figures are sampled whatever the job's threads are doing, and however NVML answers."""

import pytest
from cuda_books import built, plugin
from harness import LIBRARY, MIB, wait_until
from sampled_jobs import (
    CAPACITY,
    CONTEXT,
    MACHINE,
    exact_sample,
    odd_nvml,
    process,
    run,
    sample,
    start,
)


def start_busy(job, work):
    return job.start(
        built("busy_device"),
        work,
        preload=[LIBRARY, plugin("unruly_interposer")],
        env=MACHINE | odd_nvml(job, "slow_answers"),
        capacity=CAPACITY,
    )


def wait_for_sample(job, traced):
    wait_until(lambda: job.traces() and len(list(job.traces()[0].iterdir())) > 1, "the trace")
    wait_until(lambda: (found := sample(job)) and found["traced"] >= traced, "a sample")


@pytest.mark.parametrize("work", ["graph", "allocating_graph", "pool"])
def test_steady_calls_that_change_no_total_leave_room_for_an_exact_sample(job, work):
    running = start_busy(job, work)
    wait_for_sample(job, 8 * MIB)
    running.communicate("")
    (device,) = process(job)["devices"]
    assert running.returncode == 0 and device["sample"]["traced"] >= 8 * MIB
    assert device["sample"] == exact_sample(device["sample"]["traced"])


@pytest.mark.parametrize("work", ["throw", "thread_exit"])
def test_sampling_goes_on_after_a_call_that_never_returned(job, work):
    running = start_busy(job, work)
    wait_for_sample(job, 8 * MIB)
    assert (running.communicate("")[0], running.returncode) == ("refused\n" if work == "throw" else "", 0)
    assert sample(job) == exact_sample(8 * MIB)


def test_the_exit_gives_up_on_an_nvml_that_is_still_starting_and_says_so(job):
    run(job, "alloc 8", odd_nvml(job, "never_starts"))
    assert "NVML was still starting when the job ended" in job.command("info", job.out).stdout


def test_a_job_that_outlasts_a_slow_start_is_sampled(job):
    running = start(job, "alloc 8 ooms 1 wait", odd_nvml(job, "slow_start"), DUMP_ON="none")
    wait_for_sample(job, 8 * MIB)
    assert sample(job) == exact_sample(8 * MIB)
    running.communicate("\n")
    assert running.returncode == 0


def test_a_device_without_memory_figures_still_has_the_processs(job):
    run(job, "alloc 8", odd_nvml(job, "unified_memory"))
    found = sample(job)
    assert (found["process"], found["remainder"]) == (8 * MIB + CONTEXT, CONTEXT)
    assert not found["capacity"]
    assert not found["other_processes"]
    assert "remainder 300.00 MiB" in job.command("info", job.out).stdout
