"""Unmodified programs of real frameworks run out of memory, and the report leads to the line at fault."""

import importlib.util
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import MIB, ROOT, events

PROGRAMS = ROOT / "tests/jobs/pytorch/frameworks"
CAPACITY = 1024 * MIB


def place(program, comment):
    """How a report begins the name of the line that ends with this comment."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f" {comment}"))
    return f"{program}:{number} ("


def run_out_of_memory(job, program, **options):
    return job.run(sys.executable, PROGRAMS / program, status=1, capacity=CAPACITY, **options).stderr


def reports(job):
    job.wait_for_converters()
    return json.loads(job.command("report", job.out, "--json").stdout)["traces"]


@pytest.mark.long
def test_the_trainer_keeps_the_logits_of_its_evaluation(job):
    stderr = run_out_of_memory(job, "trainer.py")
    assert re.search(r"Likely cause: Tensors that keep growing .*\(torch_pad_and_concatenate\)", stderr)
    assert "eval_accumulation_steps" in stderr

    (report,) = reports(job)
    assert report["step"] == 10  # with two micro-batches each, as the Trainer counts
    assert report["findings"][0]["cause"] == "growing_tensors"
    own, framework = report["lines"][0]["line"].split(" > ")
    assert own.startswith(place("trainer.py", "the only call"))
    assert framework.startswith("transformers/trainer_pt_utils.py:")
    assert report["categories"]["optimizer state"] == pytest.approx(
        2 * report["categories"]["parameters"], rel=0.01
    )


def test_generate_outgrows_the_device_with_its_kv_cache(job):
    run_out_of_memory(
        job,
        "generate.py",
        STEP_ON="python:transformers.generation.utils.GenerationMixin.generate",
        FIRST_STEP=7,
    )
    assert "shorter sequences" in job.command("report", job.out).stdout

    (report,) = reports(job)
    assert report["step"] == 7
    assert report["findings"][0]["cause"] == "growing_tensors"
    assert (
        place("generate.py", "the only call") + "<module>) > transformers/cache_utils.py:"
        in report["findings"][0]["evidence"]
    )
    keys, values = report["lines"][:2]
    assert (keys["category"], keys["blocks"]) == (values["category"], values["blocks"]) == ("KV cache", 8)
    assert keys["bytes"] + values["bytes"] == report["categories"]["KV cache"] > 0.85 * CAPACITY


LAYER = 4096 * 4096 * 4  # of fsdp.py, which has ten


def test_fsdp_gathers_all_layers_at_once(job):
    run_out_of_memory(job, "fsdp.py")
    assert "shard each layer" in job.command("report", job.out).stdout

    (report,) = reports(job)
    assert report["rank"] == 3
    assert report["remedies"][0]["remedy"] == "shard_layers"
    top = report["lines"][0]
    assert top["line"].startswith(place("fsdp.py", "forward") + "<module>) > torch/_fsdp_collectives.py:")
    assert (top["category"], top["bytes"]) == ("communication", 10 * LAYER)
    assert report["categories"]["parameters"] == 10 * LAYER // 8


def test_fsdp_fits_once_the_advice_is_taken(job):
    job.run(sys.executable, PROGRAMS / "fsdp.py", "mended", capacity=CAPACITY)
    assert [step["number"] for step in job.info()["traces"][0]["steps"]] == list(range(4))
    assert "shard_layers" not in [remedy["remedy"] for remedy in reports(job)[0]["remedies"]]
    allocations = [
        e for e in events(job.convert("--steps", "2", "--categories"), "alloc") if not e.get("synthetic")
    ]

    def categories(size, function):
        return [
            e["category"]
            for e in allocations
            if e["size"] == size and function in [f["name"] for f in e["frames"]]
        ]

    # Each layer is gathered for the forward pass, and again for the backward pass.
    assert categories(LAYER, "foreach_all_gather") == ["communication"] * 20
    assert categories(LAYER // 8, "foreach_reduce") == ["gradients"] * 10
    assert set(categories(24 * 4096 * 4, "recompute_fn")) == {"activations"}


@pytest.mark.long
def test_lightnings_ddp_keeps_its_predictions(job):
    env = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    stderr = run_out_of_memory(job, "lightning_ddp.py", devices=2, env=env)
    kept = place("lightning_ddp.py", "kept")
    assert (
        f"Likely cause: A leak: tensors from {kept}Model.training_step) grow by 48.00 MiB per step" in stderr
    )

    ranks = reports(job)
    assert [(report["rank"], report["device"]) for report in ranks] == [(0, 0), (1, 1)]
    for report in ranks:
        assert report["findings"][0]["cause"] == "leak"
        # DDP's buckets hold a copy of every gradient.
        assert report["categories"]["communication"] == report["categories"]["parameters"] == 65 * 32768 * 4


@pytest.mark.long
@pytest.mark.parametrize("debug", ["-g1", "-g0"])
def test_a_libtorch_program_keeps_its_predictions(job, debug):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    source = "libtorch_train.cpp"
    headers = [f"-I{torch}/include", f"-I{torch}/include/torch/csrc/api/include"]
    libraries = [
        f"-L{torch}/lib",
        f"-Wl,-rpath,{torch}/lib,--no-as-needed",
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
    ]
    binary = job.folder / "train"
    subprocess.run(
        ["g++", "-std=c++20", debug, PROGRAMS / source, *headers, *libraries, "-o", binary], check=True
    )

    stderr = job.run(binary, pytorch=True, capacity=CAPACITY, status=-signal.SIGABRT).stderr
    line = place(source, "kept") + "main)" if debug == "-g1" else "train (main)"
    assert f"A leak: results of earlier calls hold 928.00 MiB, most from {line}." in stderr
    (report,) = reports(job)
    assert report["remedies"][0]["remedy"] == "release_held"
    assert all(remedy["saves"] < 100 << 20 for remedy in report["remedies"][1:])
    assert "next: gpumemtrace report" in job.command("leaks", job.out).stderr  # it is too short for `leaks`
    assert report["oom"]["line"] == "AddmmBackward0"
    weights = 4 * (65 * 256 + 257 * 8192)
    assert report["categories"]["parameters"] == weights
    assert report["categories"]["optimizer state"] == 2 * weights
    assert [top["line"] for top in report["lines"] if top["category"] == "activations"][0].endswith(
        "(Model::forward)"
    )
