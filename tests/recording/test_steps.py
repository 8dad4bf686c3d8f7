"""Steps and regions choose what is dumped. Each step holds an allocation of a telling size."""

import re
import signal
import sys

import pytest
from harness import DOWNLOADS, MIB, events, live_blocks, script, wait_until
from planting import BASE, planted
from puppet import freed_sizes, plant, play


def dump_folders(job):
    job.wait_for_converters()
    return sorted(str(path.parent.relative_to(job.out)) for path in job.out.rglob("*.pickle"))


def annotations(snapshot):
    return [(a["stage"], a["name"]) for a in snapshot["external_annotations"]]


def steps_of(marker, count=6):
    return [line for step in range(count) for line in (marker, plant(1000 + step))]


def test_an_unmodified_script(job):
    stderr = job.run(*script("train"), "plain", STEPS="1-2, 5-7, 9", EVERY=3, LOG="steps").stderr
    assert dump_folders(job) == ["iteration_1-2", "iteration_3", "iteration_5-7", "weight"]
    assert planted(job.dump("weight")) == [900]
    assert planted(job.dump("iteration_3")) == [3]
    assert planted(job.dump("iteration_5-7")) == [5]
    assert planted(job.convert("--steps", "0-1")) == [0, 1]
    assert "STEPS=9 was never reached; the steps seen were 0-5" in stderr
    assert "ended within steps 5-7" in stderr
    assert re.findall(r"step (\d): peak .* allocated, .* reserved", stderr) == list("012345")

    window = job.dump("iteration_1-2")
    assert planted(window) == [1, 2]
    assert [e["user_metadata"] for e in events(window, "alloc") if e["size"] == BASE + 2] == ["step 2"]
    assert annotations(window).count(("START", "Optimizer.step#AdamW.step")) == 2
    assert ("END", "step 2") in annotations(window)
    weights = [b for b in live_blocks(window) if any(f["name"] == "cuda" for f in b["frames"])]
    assert sorted(b["requested_size"] for b in weights) == [256, 256, 16384, 16384]


@pytest.mark.parametrize("style", ["nested", "chained", "thread", "closure"])
def test_one_step_for_each_iteration(job, style):
    job.run(*script("train"), style, STEPS="0,3")
    for step in (0, 3):
        window = job.dump(f"iteration_{step}")
        assert planted(window) == [step]
        assert annotations(window).count(("END", "Optimizer.step#AdamW.step")) == (
            2 if style in ("nested", "chained") else 1
        )
    assert [step["number"] for step in job.info()["traces"][0]["steps"]] == list(range(6))


@pytest.mark.parametrize("style", [pytest.param("compiled", marks=pytest.mark.long), "compiled_optimizer"])
def test_torch_compile_notices_nothing(job, style):
    untraced = job.run(*script("train"), style, preload=())
    assert job.run(*script("train"), style, STEPS=3).stdout == untraced.stdout
    assert planted(job.dump("iteration_3")) == [3]


def test_lightning_with_accumulation_and_workers(job):
    job.run(*script("train_lightning"), STEPS="1-2")
    assert planted(job.dump("iteration_1-2")) == [3, 4, 5, 6, 7, 8]
    assert planted(job.dump("signal_1")) == list(range(15))
    assert len(job.traces()) == 1


def test_inference_with_regions_and_a_named_method(job):
    stderr = job.run(*script("predict"), STEP_ON="python:predict.Predictor.predict", STEPS=2).stderr
    for number in range(4):
        region = job.dump(f"query{number}/seed_1")
        assert planted(region) == [number]
        assert {("START", "my batch"), ("END", "my range"), ("END", f"query{number}/seed_1")} <= set(
            annotations(region)
        )
    assert f"query{number}/seed_1" in events(region, "free_completed")[0]["user_metadata"]
    peaks = [
        float(peak) for peak in re.findall(r"region query\d/seed_1: peak ([\d.]+) MiB allocated", stderr)
    ]
    regions = job.info()["traces"][0]["regions"]
    assert peaks == pytest.approx([region["peaks"][0]["allocated"] / MIB for region in regions], abs=0.01)
    assert [peak // 100 for peak in peaks] == [1, 2, 3, 4]
    assert planted(job.dump("iteration_2")) == [2, 502]
    assert planted(job.dump("before_eval")) == [0, 500, 1, 501, 2, 502, 3, 503]


def four_calls(module, call):
    """A job in which `work()` allocates 1000 bytes in the first call, 1001 in the next, and so on."""
    return f"""if True:
        import ctypes, {module}
        cuda, block = ctypes.CDLL(None), ctypes.c_void_p()
        for size in range(1000, 1004):
            work = lambda: cuda.cudaMalloc(ctypes.byref(block), size)
            {call}
            cuda.cudaFree(block)
    """


@pytest.mark.parametrize("python", [sys.executable, DOWNLOADS / "python3.14/bin/python"])
def test_a_named_method_of_an_imported_class(job, python):
    (job.folder / "package").mkdir()
    (job.folder / "package/engine.py").write_text("class Engine:\n  @staticmethod\n  def run(work): work()\n")
    code = four_calls("package.engine", "package.engine.Engine().run(work)")
    job.run(python, "-c", code, pytorch=True, STEP_ON="python:package.engine.Engine.run", STEPS="1-2")
    assert freed_sizes(job.dump("iteration_1-2")) == [1001, 1002]


@pytest.mark.parametrize(("marker", "name"), [("mark batch", "batch"), ("push batch 7\npop", "batch*")])
def test_nvtx_with_micro_batches_and_a_first_number(job, marker, name):
    play(
        job,
        "malloc 5",
        "mark other",
        *steps_of(marker),
        STEP_ON=f"NVTX:{name}",
        MARKS_PER_STEP=2,
        FIRST_STEP=1,
        STEPS=2,
    )
    assert freed_sizes(job.dump("iteration_2")) == [1002, 1003]
    assert freed_sizes(job.dump("weight")) == []


def test_another_tools_nvtx_slot_is_left_alone(job):
    stderr = play(
        job,
        "malloc 5",
        *steps_of("mark a"),
        STEP_ON="nvtx:a",
        STEPS=2,
        env={"NVTX_INJECTION64_PATH": "/other.so"},
    ).stderr
    assert "names another tool" in stderr
    assert "STEPS=2 was never reached; no steps were seen" in stderr


def test_steps_may_begin_before_the_first_gpu_event(job):
    play(job, "step 7", "begin early", plant(1000), "end", "step", plant(1001), STEPS=7)
    assert freed_sizes(job.dump("iteration_7")) == freed_sizes(job.dump("early")) == [1000]


def test_a_repeated_number_is_dumped_at_its_first_occurrence(job):
    play(job, *[line for i in range(6) for line in (f"step {i % 3}", plant(1000 + i))], STEPS="1-2")
    assert freed_sizes(job.dump("iteration_1-2")) == [1001, 1002]
    assert freed_sizes(job.convert("--steps", "1-2")) == [1004, 1005]


def test_the_same_number_for_each_micro_batch_is_one_step(job):
    lines = [line for i in range(8) for line in (f"step {i // 2 % 3}", plant(1000 + i))]
    stderr = play(job, *lines, STEPS="1-5").stderr
    assert freed_sizes(job.dump("iteration_1-5")) == [1002, 1003, 1004, 1005]
    assert "went back after 2" in stderr


def test_a_name_that_is_no_method_leaves_the_job_alone(job):
    code = "import sys; sys.meta_path.insert(1, type('OldFinder', (), {'find_module': lambda *_: None})())\n"
    code += "import json\nclass Mine(json.JSONEncoder): pass"
    result = job.run(sys.executable, "-W", "ignore", "-c", code, STEP_ON="python:json.JSONEncoder")
    assert result.stderr.count("not a function or method") == 1


def test_a_method_of_an_object_is_refused_and_still_works(job):
    (job.folder / "engine.py").write_text("class Engine:\n  def run(self): print('ran')\nmain = Engine()\n")
    code = "import engine; engine.main.run()"
    result = job.run(sys.executable, "-c", code, STEP_ON="python:engine.main.run")
    assert (result.stdout, result.stderr.count("name the class")) == ("ran\n", 1)


def test_a_function_that_an_object_keeps_begins_steps(job):
    (job.folder / "engine.py").write_text("import types\nhooks = types.SimpleNamespace(run=lambda: None)\n")
    code = four_calls("engine", "engine.hooks.run(); work()")
    job.run(sys.executable, "-c", code, STEP_ON="python:engine.hooks.run", STEPS=1)
    assert freed_sizes(job.dump("iteration_1")) == [1001]


def test_a_method_in_a_package_that_imports_lazily_begins_one_step_a_call(job):
    (job.folder / "package").mkdir()
    (job.folder / "package/__init__.py").write_text(
        "import importlib\ndef __getattr__(name): return importlib.import_module(f'package.{name}')\n"
    )
    (job.folder / "package/engine.py").write_text("class Engine:\n  def run(self, work): work()\n")
    code = four_calls("package", "package.engine.Engine().run(work)")
    job.run(sys.executable, "-c", code, pytorch=True, STEP_ON="python:package.engine.Engine.run", STEPS="1-2")
    assert freed_sizes(job.dump("iteration_1-2")) == [1001, 1002]


def test_a_method_that_never_appears_is_reported(job):
    code = "import torch; torch.empty(1, device='cuda')"
    result = job.run(sys.executable, "-c", code, STEP_ON="python:torch.nn.Modul.forward")
    assert result.stderr.count("torch.nn.Modul.forward was never found") == 1


def test_a_window_larger_than_the_ring_is_whole(job):
    play(
        job,
        "step",
        plant(1000),
        "step",
        plant(1001),
        "churn 40000",
        plant(1002),
        "step",
        "churn 40000",
        STEPS=1,
        RING="4MiB",
    )
    window = job.dump("iteration_1")
    assert freed_sizes(window) == [1001, 1002]
    assert len(events(window, "alloc")) == 40002
    assert sum(path.stat().st_size for path in job.traces()[0].iterdir()) < 4 * MIB


@pytest.mark.parametrize("convert", ["on", "off"])
def test_keep_limits_each_kind_apart(job, convert):
    regions = [line for name in "abc" for line in (f"begin r/{name}", "end")]
    play(job, *steps_of("step"), *regions, EVERY=1, KEEP=2, CONVERT=convert)
    expected = ["iteration_4", "iteration_5", "r/b", "r/c"]
    assert dump_folders(job) == (expected if convert == "on" else [])
    job.command("convert", job.out)
    assert dump_folders(job) == ["final", *expected]
    assert freed_sizes(job.dump("iteration_4")) == [1004]


def test_a_regions_name_stays_inside_the_output_folder(job):
    names = ["../../up", "/absolute", "traces", "iteration_3/x", "", "a b/$(c)", "a b/$(c)"]
    play(job, "malloc 5", *[line for name in names for line in (f"begin {name}", "end")], "end")
    assert dump_folders(job) == [
        "__/__/up",
        "_iteration_3/x",
        "_traces",
        "a b/$(c)",
        "a b/$(c)",
        "absolute",
        "unnamed",
    ]
    assert list(job.folder.iterdir()) == [job.out]


def test_a_job_killed_straight_after_a_trigger_leaves_its_dump(job):
    play(job, *steps_of("step", 3), "kill", STEPS=1, status=-signal.SIGKILL)
    # A converter that was just being started keeps the job's lock until its exec.
    wait_until(lambda: job.info()["traces"][0]["ending"] == "killed", "the job to be gone")
    job.command("convert", job.out)
    assert dump_folders(job) == ["final", "iteration_1", "weight"]
    assert freed_sizes(job.dump("iteration_1")) == [1001]
