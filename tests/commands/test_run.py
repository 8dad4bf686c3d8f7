"""`gpumemtrace run`."""

import json
import os
import shutil
import signal
import sys

import pytest
from harness import COMMAND, LIBRARY, events, live_blocks, program

JOB = program("scripted_job")
SHOW_SELF = [
    sys.executable,
    "-c",
    "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))",
]


def run(job, *arguments, command=COMMAND, **options):
    return job.run(command, "run", *arguments, **{"preload": (), "pytorch": False} | options)


def environment_under(job, *flags, **options):
    return json.loads(run(job, *flags, "--", *SHOW_SELF, **options).stdout)[1]


def final_sizes(job, rank=0):
    assert (job.out / f"final/rank{rank}_memory_snapshot.pickle").exists()
    return [block["requested_size"] for block in live_blocks(job.dump("final", rank))]


@pytest.mark.parametrize(("ending", "status"), [("exit=0", 0), ("exit=7", 7), ("kill", 128 + signal.SIGKILL)])
def test_converts_however_the_job_ended_and_returns_its_status(job, ending, status):
    result = run(job, "--staging", "shm", "--", JOB, "keep=123", ending, status=status)
    assert final_sizes(job) == [123]
    assert result.stdout == "" and "final/rank0_memory_snapshot.pickle" in result.stderr
    assert "next: gpumemtrace report" in result.stderr.splitlines()[-1]
    assert result.stderr.count("next: ") == 1
    assert not (job.traces()[0] / "staging").is_symlink()


def test_dumps_are_complete_when_it_returns_and_the_final_one_is_not_doubled(job):
    actions = "keep=1 step keep=2 step keep=3 step keep=4"
    run(job, "--steps", "1", "--dump-on=exit", "--", JOB, *actions.split())
    folders = sorted(path.parent.name for path in job.out.rglob("*.pickle"))
    assert folders == ["final", "iteration_1", "weight"]
    assert [event["size"] for event in events(job.dump("iteration_1"), "alloc")] == [1, 2, 3]


def test_a_signal_reaches_the_job(job):
    process = job.start(COMMAND, "run", "--", JOB, "keep=5", "wait", preload=())
    process.stdout.readline()
    process.send_signal(signal.SIGRTMIN + 7)
    assert live_blocks(job.dump("signal_1"))
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert final_sizes(job) == [5]


def test_a_signal_to_the_whole_group_does_not_stop_the_conversion(job):
    process = job.start(COMMAND, "run", "--", JOB, "keep=5", "wait", preload=())
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    assert final_sizes(job) == [5]


def test_only_its_own_traces_are_converted(job):
    run(job, "--", JOB, "keep=1")
    assert "left no trace" in run(job, "--", "true").stderr
    assert len(list(job.out.rglob("*.pickle"))) == 1
    run(job, "--", JOB, "keep=2")
    assert final_sizes(job) == [2]
    assert "using the newest run" in job.info()["notes"][0]


def test_one_command_for_each_task_of_a_job_step_makes_one_run(job):
    step = {"SLURM_JOB_ID": "12", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}
    for rank in range(2):
        run(job, "--", JOB, f"keep={rank + 1}", env=step | {"SLURM_PROCID": str(rank)})
    assert len(list(job.out.rglob("*.pickle"))) == 2
    assert [(trace["rank"], trace["run"]) for trace in job.info()["traces"]] == [
        (r, "slurm-12.0") for r in (0, 1)
    ]


def test_the_job_gets_its_words_untouched_and_the_settings(job):
    words = ["[a,b]", "--steps", "", "--", "$(x) 'y'", "--help"]
    flags = ["--ring", "64 MiB", "--free-stacks=off", "--analysis", "--dir", "my [out]"]
    result = run(job, *flags, "--", *SHOW_SELF, *words, env={"LD_PRELOAD": "libm.so.6"}, RING="8M", KEEP="2")
    arguments, environment = json.loads(result.stdout)
    assert arguments == words
    assert environment["LD_PRELOAD"] == f"{LIBRARY}:libm.so.6"
    expected = {"RING": "64 MiB", "FREE_STACKS": "off", "ANALYSIS": "on", "KEEP": "2"}
    expected |= {"DIR": str(job.folder / "my [out]"), "CONVERTER": str(COMMAND)}
    assert {name: environment[f"GPUMEMTRACE_{name}"] for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "settings", "complaint"),
    [
        (["--ring", "1K"], {}, "--ring takes a size from 4MiB up"),
        (["--stpes", "2"], {}, "--stpes"),
        (["--config", "absent.yaml"], {}, "cannot open absent.yaml"),
        ([], {"STEPS": "5-2"}, "GPUMEMTRACE_STEPS=5-2 is not valid"),
        ([], {"STPES": "2"}, "GPUMEMTRACE_STPES is not a setting"),
    ],
)
def test_a_bad_setting_is_refused_before_the_job_starts(job, flags, settings, complaint):
    assert complaint in run(job, *flags, "--", "touch", "started", status=2, **settings).stderr
    assert not (job.folder / "started").exists()


def test_a_job_that_cannot_start_is_named(job):
    assert "cannot run no-such-job" in run(job, "--", "no-such-job", status=127).stderr
    assert "after --" in run(job, status=2).stderr


def test_a_config_sets_what_flags_leave_open(job):
    config = job.folder / "run.yaml"
    config.write_text(
        "model:\n  memory_profile: {enabled: True, start_step: 1, end_step: 2, output_path: out}\n"
    )
    environment = environment_under(job, "--config", config, "--ranks", "all", STEPS="9")
    settings = [environment[f"GPUMEMTRACE_{name}"] for name in ("STEPS", "RANKS", "DIR")]
    assert settings == ["1-2", "all", str(job.folder / "out")]

    config.write_text("memory_profile: {enabled: False}\n")
    assert str(LIBRARY) not in environment_under(job, "--config", config).get("LD_PRELOAD", "")


def test_it_works_from_a_folder_with_a_space_and_says_when_the_library_is_missing(job):
    prefix = job.folder / "my tools"
    (prefix / "bin").mkdir(parents=True)
    command = shutil.copy(COMMAND, prefix / "bin")
    assert "libgpumemtrace.so is missing" in run(job, "--", JOB, command=command, status=1).stderr
    (prefix / "lib").mkdir()
    shutil.copy(LIBRARY, prefix / "lib")
    run(job, "--", JOB, "keep=9", command=command)
    assert final_sizes(job) == [9]
