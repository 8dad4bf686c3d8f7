"""`diff` across edits, and limits for CI. The jobs are snapshots, whose lines are easily moved."""

import json

from harness import COMMAND, MIB
from made_snapshots import Device, frames, save, snapshot


def version(job, name, tensors, shift=0, file="train.py"):
    """Each tensor is its size in MiB, its line and its function."""
    device = Device()
    for size, line, function in tensors:
        device.tensor(size * MIB, f"{file}:{line + shift} {function}", f"{file}:{90 + shift} <module>")
    return save(job.folder / f"{name}.pickle", snapshot(device))


def diff(job, a, b):
    return json.loads(job.command("diff", a, b, "--json").stdout)


MANY = [(600 + 2 * n, 10 + n, "build" if n % 2 else "load") for n in range(40)]


def test_an_edit_that_moves_every_line_hides_nothing(job):
    before = version(job, "before", MANY)
    assert diff(job, before, version(job, "moved", MANY, shift=1, file="train_v2.py"))["changes"] == []
    after = version(job, "after", [*MANY, (12, 71, "load"), (501, 70, "load")], shift=1)
    result = diff(job, before, after)
    assert [(change["line"], change["change"]) for change in result["changes"]] == [
        ("train.py:71 (load)", 501 * MIB),
        ("train.py:72 (load)", 12 * MIB),
    ]
    assert sum(total["change"] for total in result["categories"]) == result["change"] == 513 * MIB
    assert "By category\n   +513.00 MiB" in job.command("diff", before, after).stdout


def test_code_that_moves_to_another_function_shows_no_change(job):
    for function in ("main", "train_step"):
        device = Device()
        shape = {"name": "[5, 1048576] float32", "filename": "tensor shape", "line": 0}
        device.alloc(device.segment(20 * MIB), 20 * MIB, stack=[shape, *frames(f"train.py:3 {function}")])
        save(job.folder / f"{function}.pickle", snapshot(device))
    assert diff(job, "main.pickle", "train_step.pickle")["changes"] == []


def test_a_limit_is_told_last_in_a_log_of_both_streams(job):
    low, high = version(job, "low", [(100, 1, "main")]), version(job, "high", [(150, 1, "main")])
    for words in (["diff", low, high], ["report", high]):
        both = ["sh", "-c", 'exec "$@" --fail-above 1MiB 2>&1', "sh", COMMAND, *words]
        assert "above the limit" in job.run(*both, status=4, preload=()).stdout.splitlines()[-1]


def test_a_tensor_that_grew_is_one_change(job):
    before = version(job, "before", [*MANY, (100, 70, "load")])
    (change,) = diff(job, before, version(job, "after", [*MANY, (150, 70, "load")], shift=3))["changes"]
    assert (change["line"], change["bytes"]) == ("train.py:73 (load)", [100 * MIB, 150 * MIB])


def test_limits(job):
    low, high = version(job, "low", [(100, 1, "main")]), version(job, "high", [(150, 1, "main")])
    job.command("diff", low, high, "--fail-above", "50MiB")
    job.command("diff", high, low, "--fail-above", "0")
    assert "rose by 50.00 MiB" in job.command("diff", low, high, "--fail-above", "49 mb", status=4).stderr
    job.command("report", high, "--fail-above", "150MiB")
    result = job.command("report", job.folder, "--fail-above", "149MiB", "--json", status=4)
    assert len(json.loads(result.stdout)["traces"]) == 2
    assert "high needs 150.00 MiB" in result.stderr and "low" not in result.stderr
    job.command("report", high, "--fail-above", "much", status=2)


def test_a_limit_is_not_passed_by_dying_or_by_recording_nothing(job):
    device = Device()
    device.tensor(100 * MIB)
    device.event("oom", MIB, 80 * MIB, frames("train.py:2 main"))
    died = save(job.folder / "died.pickle", snapshot(device))
    assert "needs 180.00 MiB" in job.command("report", died, "--fail-above", "150MiB", status=4).stderr
    empty = version(job, "empty", [])
    assert "for --fail-above" in job.command("report", empty, "--fail-above", "1GiB", status=1).stderr
    job.command("diff", died, empty, "--fail-above", "1GiB", status=1)


def test_the_outlier_s_stack_is_the_one_in_its_headline(job):
    for rank in (0, 1):
        version(job, f"rank{rank}", [(100, 1, "common")])
    version(job, "rank2", [(80, 2, "evaluate"), (70, 3, "log")])
    text = job.command("report", job.folder).stdout
    assert "80.00 MiB comes from train.py:2 (evaluate)." in text
    assert text.endswith("+80.00 MiB:\n  train.py:90 (<module>)\n  train.py:2 (evaluate)\n")
