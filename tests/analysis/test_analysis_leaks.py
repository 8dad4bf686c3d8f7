"""`leaks`: planted leaks are found with their rates, and healthy runs have none."""

import json

import pytest
from fault_runs import FaultRun, line_of
from harness import MIB, program

HEALTHY = ["healthy", "healthy_with_cache", "healthy_with_epochs", "healthy_with_validation"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    names = [*HEALTHY, "kept_losses", "kept_handles", "leak_without_steps", "hostile_names"]
    return FaultRun(tmp_path_factory.mktemp("leaks"), *names, "fast_leak", "summed_losses")


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_gets_no_diagnosis(run, name):
    growth = run.json("leaks", name, "--fail-above", "0")
    assert growth["judged"] and growth["leaks"] == []
    assert run.json("report", name)["findings"] == []


@pytest.mark.parametrize(
    ("name", "comment", "kind", "rate"),
    [("kept_losses", "loss", "tensors", 512), ("kept_handles", "handle", "virtual-memory handles", 2 * MIB)],
)
def test_a_leak_is_found_with_its_line_and_rate(run, name, comment, kind, rate):
    growth = run.json("leaks", name)
    (leak,) = growth["leaks"]
    assert leak["line"].startswith(line_of(comment))
    assert (leak["kind"], leak["bytes_per_unit"], leak["blocks_per_unit"]) == (kind, rate, 1)
    assert growth["unit"] == "step"
    (finding,) = run.json("report", name)["findings"]
    assert finding["cause"] == "leak" and line_of(comment) in finding["evidence"]


def test_a_leak_that_ends_the_job_in_five_steps(run):
    (leak,) = run.json("leaks", "fast_leak", "--fail-above", "100M", status=4)["leaks"]
    assert leak["line"].startswith(line_of("fills it in five steps"))
    assert (leak["bytes_per_unit"], leak["now"]["bytes"]) == (220 * MIB, 880 * MIB)
    assert run.json("report", "fast_leak")["findings"][0]["cause"] == "leak"


def test_a_graph_that_validation_keeps_is_one_leak(run):
    growth = run.json("leaks", "summed_losses", "--fail-above", "1M", status=4)
    (leak,) = growth["leaks"]
    assert (growth["unit"], leak["clock"], leak["graph"]) == ("step", "model call", True)
    assert leak["bytes_per_tick"] == 3 * 8192 * 256 * 4
    report = run.json("report", "summed_losses")
    assert "24.00 MiB per model call" in report["findings"][0]["evidence"]
    assert report["when"].startswith("step 12, model call ")


def test_without_steps_the_rate_is_per_hour(run):
    growth = run.json("leaks", "leak_without_steps")
    (leak,) = growth["leaks"]
    assert leak["line"].startswith(line_of("request's buffer"))
    assert growth["unit"] == "hour"
    assert leak["bytes_per_unit"] == pytest.approx(leak["blocks_per_unit"] * MIB)


def test_fail_above(run):
    assert "512 B per step" in run.text("leaks", "kept_losses", "--fail-above", "511", status=4)
    run.text("leaks", "kept_losses", "--fail-above", "512")
    assert "takes a size" in run.command("leaks", run.out, "--fail-above", "lots", status=2).stderr


def test_a_run_that_is_too_short_passes_no_limit(run):
    assert "too short to tell" in run.text("leaks", "hostile_names")
    run.text("leaks", "hostile_names", "--fail-above", "1G", status=1)


def test_the_history_outlasts_the_ring_and_stays_small(job):
    steps = 4000
    job.run(program("slow_leak"), steps, RING="4MiB")
    (info,) = job.info()["traces"]
    assert info["held"]["begin"] > info["events"] / 3

    (growth,) = json.loads(job.command("leaks", job.out, "--json").stdout)["traces"]
    sampled = [sample["step"] for sample in growth["samples"]]
    assert len(sampled) <= 48 and sampled[0] == 0 and sampled[-1] > steps - 20
    assert 8 <= sum(step < steps / 2 for step in sampled) < len(sampled) / 2
    late, steady = growth["leaks"]
    assert "leak_steadily" in steady["line"] and steady["bytes"] == [1000 * step for step in sampled]
    assert "leak_late" in late["line"]
    assert (steady["bytes_per_unit"], late["bytes_per_unit"]) == (1000, 5000)


def test_a_leak_without_a_holder_says_how_to_find_it(run):
    result = run.command("leaks", run.out, "--rank", run.rank("kept_losses"))
    assert result.stderr.endswith("gpumemtrace run --holders exit\n")
