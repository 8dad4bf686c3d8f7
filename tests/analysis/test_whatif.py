"""What `whatif` answers, and whether a rerun bears it out."""

import re
import sys

import pytest
from harness import MIB, Job
from rerun_checks import GIB, check_replays_as_recorded, grid, predictions, rerun, same_keys, whatif

MLP = {"job": "mlp", "capacity": 2 * GIB}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The first batch equals the width, so activations are shaped like weights. The last does not fit."""
    job = Job(tmp_path_factory.mktemp("whatif"))
    return job, rerun(job, [MLP | {"batch": batch} for batch in (1024, 8192, 32768)])


def test_another_batch(trained):
    job, figures = trained
    for rank, change, expected in [(0, "1024:8192", figures[1]), (1, " 8192 : 1024", figures[0])]:
        scenario = whatif(job, "--rank", rank, "--batch", change)[0]["scenarios"][1]
        assert scenario["peak_allocated"] == pytest.approx(expected["peak_allocated"], rel=0.03)
        assert scenario["peak_reserved"] == pytest.approx(expected["peak_reserved"], rel=0.03)
    assert not whatif(job, "--rank", 0, "--batch", "1024:32768")[0]["scenarios"][1]["fits"]


def test_the_limits_are_where_a_replay_stops_fitting(trained):
    job, _ = trained

    def fits(*arguments):
        return whatif(job, "--rank", 1, *arguments)[0]["scenarios"][1]["fits"]

    [trace] = whatif(job, "--rank", 1, "--batch", 8192)
    recorded = trace["scenarios"][0]
    assert trace["fixed"] + trace["grows_with_batch"] == recorded["peak_allocated"]
    assert fits("--capacity", recorded["smallest_device"])
    assert not fits("--capacity", recorded["smallest_device"] - 8 * MIB)
    assert fits("--batch", f"8192:{recorded['largest_batch']}")
    assert not fits("--batch", f"8192:{recorded['largest_batch'] + 1}")


def test_after_a_fatal_oom_it_promises_only_that_request(trained):
    job, figures = trained
    check_replays_as_recorded(job, figures)
    text = job.command("whatif", job.out, "--rank", 2).stdout
    assert "repeats the trace exactly" in text and "No setting is enough" in text
    assert re.search(r"must shrink to at most 0\.\d\d times", text)
    example = re.search(r"Example:\n +gpumemtrace (.*)", job.command("whatif", "--help").stdout)[1]
    text = job.command(*example.split(), "--rank", 2).stdout
    assert (
        "gets past the OOM" in text and "fits" not in text and "not what it would have asked for next" in text
    )


def test_the_dump_of_a_caught_oom_ends_with_that_oom(job):
    code = """if True:
        import contextlib, torch
        kept = torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
        with contextlib.suppress(torch.OutOfMemoryError):
            kept.clone()
        kept[: 100 << 20].clone()
    """
    job.run(sys.executable, "-c", code, capacity=GIB)
    job.wait_for_converters()
    on_larger = ["--capacity", "2GiB"]
    assert "gets past the OOM" in job.command("whatif", job.out / "iteration_0_oom", *on_larger).stdout
    assert "gets past the OOM" not in job.command("whatif", job.out, *on_larger).stdout


def test_a_pickle_gives_the_same_peaks(trained):
    job, figures = trained
    job.command("convert", job.out, "--rank", 1, "--all", "-o", "ours.pickle")
    [trace] = whatif(job, "--capacity", "2GiB", path="ours.pickle")
    assert trace["exact"] and same_keys(trace["scenarios"][1], figures[1]) == figures[1]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--conf", "expandable_segments:true"], 2, "capital letter"),
        (["--conf", "backend:cudaMallocAsync"], 2, "cannot be replayed"),
        (["--capacity", "80"], 2, "such as 80GiB"),
        (["--batch", "0:4"], 2, "such as 8 or 8:16"),
        (["--batch", "4:"], 2, "such as 8 or 8:16"),
        (["--device", "3"], 1, "did nothing on device 3"),
    ],
)
def test_a_bad_question_gets_its_cause(trained, arguments, status, cause):
    job, _ = trained
    assert cause in job.command("whatif", job.out, *arguments, status=status).stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("workload", "batches"),
    [
        # With a batch of 2 the tokens are as many as the width, and with 8 the batch equals the heads.
        ({"job": "llama"}, (2, 8, 1)),
        ({"job": "llama", "autocast": True, "accumulate": 2, "steps": 2}, (2, 8)),
        # These have biases, and the scratch space of their gradients is not proportional to the batch.
        ({"job": "vision_transformer"}, (12, 128)),
        ({"job": "mlp", "autocast": True}, (4096, 30000)),
        ({"job": "mlp"}, (1024, 8192)),
    ],
    ids=["llama", "llama with autocast", "vision transformer", "mlp with autocast", "mlp"],
)
def test_the_batch_of_real_models(job, workload, batches):
    figures = rerun(job, [workload | {"batch": batch, "capacity": 80 * GIB} for batch in batches])
    errors = {}
    for rank, old in enumerate(batches):
        for new, expected in zip(batches, figures, strict=True):
            scenario = whatif(job, "--rank", rank, "--batch", f"{old}:{new}")[0]["scenarios"][1]
            errors |= {
                (old, new, peak): scenario[peak] / expected[peak] - 1
                for peak in ("peak_allocated", "peak_reserved")
            }
    print({case: f"{error:.2%}" for case, error in errors.items() if error})
    assert all(abs(error) < 0.03 for error in errors.values())


@pytest.mark.long
def test_a_llama_whose_lengths_vary(job):
    confs = ["", "expandable_segments:True", "max_split_size_mb:128"]
    runs = grid(confs, [40 * GIB, 11 * GIB], job="llama", batch=4, lengths=[700, 1024, 400, 1100], steps=4)
    figures = rerun(job, runs)
    for scenario, expected in zip(predictions(job, runs), figures, strict=True):
        assert same_keys(scenario, expected) == expected
