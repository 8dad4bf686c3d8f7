"""The first remedy for each job of tests/jobs/verdicts, proved by a rerun. `pytest -s` prints the figures."""

import pytest
from harness import MIB
from verdict_cases import QUICK, Runner, read_advice, read_cases, saving

CASES = read_cases()


def each(cases):
    marked = [pytest.param(c, id=c.name, marks=[] if c.name in QUICK else pytest.mark.long) for c in cases]
    return pytest.mark.parametrize("case", marked)


def serve(folder, **options):
    runner = Runner(folder, **options)
    yield runner
    runner.server.communicate()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("recorded"), CONVERT="off", CHECK_STACKS="off")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """PyTorch without the library."""
    yield from serve(tmp_path_factory.mktemp("plain"), preload=())


def record(case, recorded):
    """On a busy machine, the walk for holders may meet its time limit."""
    for _ in range(4):
        assert recorded.finishes(case) == (case.ends == "well")
        (trace,) = recorded.report()["traces"]
        if not any("cut short" in note for note in trace["notes"]):
            return trace
    pytest.fail(f"every walk was cut short: {trace['notes']}")


def check_holders(case, trace, remedy, saved):
    holders = trace["holders"]
    of_native_code = trace["categories"]["workspace"] + remedy["saves"] * (remedy["remedy"] == "bucket_view")
    assert holders["not_found"] - of_native_code <= 0.05 * trace["bytes"]["allocated"]
    if case.holder.startswith("`"):  # Only the advice must name it: a graph can have several holders.
        assert case.holder in remedy["change"]
    elif case.holder:
        named = sum(group["bytes"] for group in holders["groups"] if case.holder in group["name"])
        assert named + trace["oom"]["size"] >= 0.95 * saved or remedy["remedy"] != "release_held", holders
        assert case.holder in remedy["change"] or remedy["remedy"] != "release_held"


@each(case for case in CASES if case.right)
def test_the_first_remedy_is_right_and_saves_what_it_says(case, recorded, plain):
    trace = record(case, recorded)
    remedies = trace["remedies"]
    assert remedies, trace["findings"]
    first = remedies[0]
    print(f"\n{case.name}: {first}")
    assert first["remedy"] in case.right, remedies
    assert not [remedy for remedy in remedies if remedy["remedy"] in case.absent]
    assert not [remedy for remedy in remedies if case.conf and f"={case.conf}" in remedy["change"]]
    causes = [finding["cause"] for finding in trace["findings"]]
    assert not set(causes) & set(case.not_causes)
    assert case.leaks in (None, causes.count("leak")), trace["findings"]

    _, before = plain.measure(case)
    finished, after = plain.measure(case, first["remedy"], *read_advice(first))
    saved = saving(before, after, first["remedy"])
    assert saved is not None, "the rerun did not get past the failed request"
    print(f"{case.name}: said {first['saves'] / MIB:.1f} MiB, saved {saved / MIB:.1f} MiB, {finished=}")
    assert saved == pytest.approx(first["saves"], rel=0.05)
    assert first["fits"] in (None, finished)
    if case.ends == "oom":
        assert 0 < trace["shortfall"] <= first["saves"]
        check_holders(case, trace, first, saved)


@each(case for case in CASES if not case.right)
def test_a_healthy_job_raises_no_alarm(case, recorded):
    """An alarm is any finding, a leak among them, or the advice to let go of something."""
    assert recorded.finishes(case)
    report = recorded.report()
    (trace,) = report["traces"]
    assert report["findings"] + trace["findings"] == []
    assert not [remedy for remedy in trace["remedies"] if remedy["remedy"] == "release_held"]


@pytest.mark.long
@each(case for case in CASES if case.right)
def test_each_right_answer_works_in_plain_pytorch(case, plain):
    finished, before = plain.measure(case)
    assert finished == (case.ends == "well")
    for remedy in case.right:
        conf = "expandable_segments:True" if remedy == "allocator_setting" else None
        details = {"batch_factor": 0.25} if "split_request" in case.right else {}
        finished, after = plain.measure(case, remedy, conf, details)
        assert finished, remedy
        saved = saving(before, after, remedy)
        print(f"\n{case.name}: {remedy} saves {saved / MIB:.1f} MiB")
        assert saved > 0, remedy
