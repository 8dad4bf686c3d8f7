"""Categories and names come from what the job does with a tensor, however and wherever it was made."""

import json
import sys

import pytest
from harness import MIB, ROOT, Job, script
from live_blocks import blocks_of, by_category, named

PROGRAMS = [
    "every_role",
    "replaced",
    "frozen_first_block",
    "foreach_spike",
    "first_backward",
    "autocast_cache",
    "no_module",
]
FRAMEWORKS = ROOT / "tests/jobs/pytorch/frameworks"
UP, DOWN, BALLAST = 256 * 1024 * 4, 1024 * 512 * 4, 200 * MIB


@pytest.fixture(scope="module")
def at_oom(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("roles"))
    stderr = job.run(*script("roles"), *PROGRAMS, capacity=1024 * MIB).stderr
    assert stderr.count("OutOfMemoryError: ") == len(PROGRAMS), stderr
    assert "the search for" not in stderr and "inferred" not in stderr
    job.wait_for_converters()
    return lambda name: blocks_of(job, "--rank", PROGRAMS.index(name), "--oom")


def test_each_block_has_its_role_and_its_parameters_name(at_oom):
    blocks = at_oom("every_role")
    weights = [("down.weight", DOWN), ("up.weight", UP)]
    assert named(blocks, "parameters") == sorted([*weights, ("shift", 4096)])
    assert named(blocks, "gradients") == weights
    assert named(blocks, "optimizer state") == sorted(2 * weights)
    assert [size for _, size in named(blocks, "weight copies")] in (
        [DOWN // 2, UP // 2],
        [UP // 2, DOWN // 2],
    )
    assert named(blocks, "inputs") == [("", 5 * 4096), ("", 64 * 256 * 4)]
    # The batch's half-precision copy and the hidden layer are saved. The output may yet be.
    assert by_category(blocks)["activations"] == 2 * 64 * (256 + 1024 + 512)
    assert named(blocks, "other") == [("", 3 * 4096), ("", BALLAST)]
    described = {(b["Module"], b["Shape"], b["Dtype"]) for b in blocks if b["Category"] == "gradients"}
    assert described == {
        ("up (Linear)", "[1024, 256]", "float32"),
        ("down (Linear)", "[512, 1024]", "float32"),
    }


def test_parameters_are_followed_when_they_are_replaced_renamed_or_added(at_oom):
    assert named(at_oom("replaced"), "parameters") == [
        ("scale", 7 * 4096),
        ("student.down.weight", DOWN),
        ("student.shift", 4096),
        ("student.up.weight", 2 * UP),
    ]


def test_what_autograd_saved_is_an_activation_whatever_its_line_did_before(at_oom):
    totals = by_category(at_oom("frozen_first_block"))
    assert totals["activations"] >= 28 * 32 * MIB
    assert totals["temporaries"] <= 2 * totals["inputs"] == 64 * MIB


def test_an_optimizers_temporaries_are_not_its_state(at_oom):
    totals = by_category(at_oom("foreach_spike"))
    assert totals["optimizer state"] == 2 * totals["parameters"] == 2 * totals["gradients"] == 448 * MIB
    assert totals["temporaries"] >= 64 * MIB


def test_the_gradient_of_an_activation_is_a_temporary(at_oom):
    totals = by_category(at_oom("first_backward"))
    assert totals["gradients"] == 0
    assert totals["temporaries"] == 2304 * 32768 * 4


def test_autocasts_cache_is_weight_copies(at_oom):
    totals = by_category(at_oom("autocast_cache"))
    assert totals["parameters"] == 768 * MIB
    assert totals["weight copies"] >= 160 * MIB > MIB > totals["activations"] + totals["temporaries"]


def test_a_job_without_modules(at_oom):
    totals = by_category(at_oom("no_module"))
    assert totals["parameters"] == totals["gradients"] == totals["optimizer state"] == UP
    assert totals["activations"] == 4 * 64 * (256 + 1024)


@pytest.mark.long
@pytest.mark.parametrize("trainer", ["megatron", "zero2", "zero3", "fsdp2", "compiled", "compiled_autograd"])
def test_trainers_own_buffers(job, trainer):
    result = job.run(sys.executable, FRAMEWORKS / "trainer_buffers.py", trainer, capacity=8192 * MIB)
    expected = json.loads(result.stdout.splitlines()[-1])
    blocks = blocks_of(job, "--oom")
    totals = by_category(blocks)
    assert {name: totals[name] for name in expected} == pytest.approx(expected, abs=16384)
    if trainer == "fsdp2":
        names = [f"{layer}.weight" for layer in range(4)]
        assert [name for name, _ in named(blocks, "parameters")] == names
        assert [name for name, _ in named(blocks, "optimizer state")] == sorted(2 * names)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_an_8b_llama_equals_its_own_tensors(job, backend):
    offline = {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "NO"}
    process = job.start(
        sys.executable, FRAMEWORKS / "llama_roles.py", backend, capacity=200 << 30, env=offline
    )
    stdout, stderr = process.communicate(timeout=1200)
    assert process.returncode == 0, stderr
    trials = [json.loads(line) for line in stdout.splitlines()]
    assert len(trials) == 8
    for trial in trials:
        blocks, expected = blocks_of(job, "--steps", trial["marked_step"]), trial["categories"]
        totals = by_category(blocks)
        # The compiler keeps a few arguments of the call that it compiled, which are no part of this pass.
        earlier = by_category(b for b in blocks if b["Birth Step"] != str(trial["marked_step"]))[
            "activations"
        ]
        assert earlier <= (0 if backend == "eager" else 16 * MIB)
        totals["activations"] -= earlier
        # Checkpointing also keeps the layers' keyword arguments, which no hook is shown: the attention mask,
        # the rotary tables and the positions.
        unseen = 1500 * (1500 + 2 * 128 * 2 + 8) if trial["checkpointing"] else 0
        assert totals["activations"] == pytest.approx(expected.pop("activations") + unseen, abs=MIB), trial
        assert {name: totals[name] for name in expected} == expected, trial
        report = job.command("report", job.out, "--steps", trial["plain_step"], "--json").stdout
        peak = json.loads(report)["traces"][0]["categories"]
        assert peak["other"] < 0.02 * sum(peak.values()), trial


def test_a_model_in_an_object_with_one_other_attribute_is_found(job):
    code = """if True:
        import torch
        class Trainer:
            def __init__(self):
                self.config, self.model = {"lr": 1}, torch.nn.Linear(1024, 1024, bias=False).cuda()
        trainer = Trainer()
        torch.empty(2 << 30, device="cuda")
    """
    job.run(sys.executable, "-c", code, capacity=1024 * MIB, status=1)
    job.wait_for_converters()
    assert named(blocks_of(job, "--oom"), "parameters") == [("weight", 4 * MIB)]
