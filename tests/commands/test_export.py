"""`export` and `gpumemtrace.load`, against PyTorch's own figures, its profiler and Perfetto's schema."""

import collections
import csv
import io
import itertools
import json
import os
import pickle

import pytest
from google.protobuf.unknown_fields import UnknownFieldSet
from harness import COMMAND, MIB, ROOT, Job, program, script
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as schema
from puppet import plant, play

COLUMNS = [
    "rank",
    "device",
    "heap",
    "address",
    "bytes",
    "requested_bytes",
    "born_us",
    "freed_us",
    "birth_step",
    "category",
    "module",
    "operator",
    "shape",
    "dtype",
    "line",
    "holder",
]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "preload/python")
    monkeypatch.setenv("PATH", str(COMMAND.parent), prepend=os.pathsep)
    import gpumemtrace

    return gpumemtrace.load


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("trained"))
    job.run(*script("profiled_training"), CHECK_STACKS="off", DUMP_ON="none")
    job.wait_for_converters()
    job.books = json.loads((job.folder / "books.json").read_text())
    return job


def rows_of(columns):
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def assert_all_known(message):
    assert len(UnknownFieldSet(message)) == 0, message
    for field, value in message.ListFields():
        for part in (value if field.is_repeated else [value]) if field.message_type else []:
            assert_all_known(part)


class Timeline:
    """A Perfetto trace by its tracks' names, in nanoseconds on the clock that Perfetto shows."""

    def __init__(self, job, *options):
        job.command("export", job.out, "--format", "perfetto", "-o", "trace", *options)
        trace = schema.Trace.FromString((job.folder / "trace").read_bytes())
        assert_all_known(trace)
        self.points, self.slices, self.instants = (collections.defaultdict(list) for _ in range(3))
        names, begun = {0: ""}, collections.defaultdict(list)
        for packet in trace.packet:
            assert packet.trusted_packet_sequence_id
            if packet.HasField("clock_snapshot"):
                clocks = {clock.clock_id: clock.timestamp for clock in packet.clock_snapshot.clocks}
                self.base = clocks[schema.BUILTIN_CLOCK_REALTIME] - clocks[schema.BUILTIN_CLOCK_BOOTTIME]
            elif packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert track.uuid not in names
                assert not track.HasField("counter") or track.counter.unit == track.counter.UNIT_SIZE_BYTES
                names[track.uuid] = f"{names[track.parent_uuid]}/{track.name}".removeprefix("/GPU memory of ")
            else:
                assert packet.timestamp_clock_id == schema.BUILTIN_CLOCK_REALTIME
                event, time = packet.track_event, packet.timestamp - self.base
                name = names[event.track_uuid]
                assert time >= 0
                if event.type == event.TYPE_COUNTER:
                    self.points[name].append((time, event.counter_value))
                elif event.type == event.TYPE_SLICE_BEGIN:
                    begun[name].append((event.name, time))
                elif event.type == event.TYPE_SLICE_END:
                    self.slices[name].append((*begun[name].pop(), time))
                else:
                    assert event.type == event.TYPE_INSTANT
                    self.instants[name].append(
                        (event.name, {a.name: a.uint_value for a in event.debug_annotations})
                    )
        assert not any(begun.values())


def test_the_table_has_each_block_that_pytorch_counted(trained, load):
    columns = load(trained.out)
    assert list(columns) == COLUMNS
    rows = [row for row in rows_of(columns) if row["heap"] == "torch"]
    alive = [row for row in rows if row["freed_us"] is None]
    assert len(rows) == trained.books["allocation.all.allocated"]
    assert sum(row["bytes"] for row in rows) == trained.books["allocated_bytes.all.allocated"]
    assert sum(row["bytes"] for row in alive) == trained.books["allocated_bytes.all.current"]
    assert sum(row["requested_bytes"] for row in alive) == trained.books["requested_bytes.all.current"]

    (weight,) = [row for row in alive if row["category"] == "parameters" and row["shape"] == "[512, 256]"]
    assert (weight["module"], weight["dtype"], weight["birth_step"]) == ("0 (Linear)", "float32", -1)
    assert weight["line"].startswith("profiled_training.py:") and weight["holder"] == "model.parameters()"
    outputs = [row for row in rows if row["module"] == "0 (Linear)" and row["shape"] == "[64, 512]"]
    assert {(row["birth_step"], row["operator"]) for row in outputs} == {(n, "aten::addmm") for n in range(4)}
    assert [(row["device"], row["bytes"]) for row in rows_of(columns) if row["heap"] == "pinned"] == [
        (-1, 4 * MIB)
    ]


def test_the_blocks_alive_at_a_peak_are_those_of_the_report(trained, load):
    report = json.loads(trained.command("report", trained.out, "--peak", "--json", "--by", "category").stdout)
    sums = collections.Counter()
    for row in rows_of(load(trained.out, peak=True, device=0)):
        if row["freed_us"] is None:
            sums[row["category"]] += row["bytes"]
    assert sums == {group["name"]: group["bytes"] for group in report["traces"][0]["groups"]}


def test_the_perfetto_trace_agrees_with_the_allocator_the_table_and_the_profiler(trained, load):
    timeline = Timeline(trained)
    for counter, key in [("allocated", "allocated_bytes.all"), ("reserved", "reserved_bytes.all")]:
        values = [value for _, value in timeline.points[f"rank 0/device 0 {counter}"]]
        assert (max(values), values[-1]) == (trained.books[f"{key}.peak"], trained.books[f"{key}.current"])

    changes = collections.Counter()
    for row in rows_of(load(trained.out)):
        for time, sign in [(row["born_us"], 1), (row["freed_us"], -1)]:
            if time and row["heap"] == "torch":
                changes[time * 1000 - timeline.base] += sign * row["bytes"]
    times = sorted(changes)
    from_table = dict(zip(times, itertools.accumulate(changes[time] for time in times), strict=True))
    assert dict(timeline.points["rank 0/device 0 allocated"]) == from_table

    ((name, details),) = timeline.instants["rank 0/OOMs and gaps"]
    assert name.startswith("out of memory on device 0: profiled_training.py:") and details["bytes"] == 1 << 40

    profile = json.loads((trained.folder / "profile.json").read_text())
    assert timeline.base == profile["baseTimeNanoseconds"]
    marks = {event["name"]: event for event in profile["traceEvents"] if event["name"].startswith("mark ")}
    steps = timeline.slices["rank 0/steps"]
    assert [name for name, _, _ in steps] == [f"step {n}" for n in range(4)]
    for name, begin, _ in steps:
        mark = marks[name.replace("step", "mark")]
        slack_us = 1000  # the profiler fits its cycle counter to the clock
        assert mark["ts"] - slack_us <= begin / 1000 <= mark["ts"] + mark["dur"] + slack_us


def test_ranks_share_a_file_and_a_window_cuts_both_formats(job, load):
    for rank in (1, 0):
        steps = [f"step {n}\nbegin =r{n}\n{plant(1000 + n)}\nmalloc {2000 + n}\nend" for n in range(4)]
        play(job, "malloc 77", *steps, "free 2001", RANK=rank, RUN="both", DUMP_ON="none")
    job.wait_for_converters()
    rows = rows_of(load(job.out, steps=range(1, 3)))
    lives = [(77, False), (2000, False), (1001, True), (2001, False), (1002, True), (2002, False)]
    assert [row["rank"] for row in rows] == [0] * 6 + [1] * 6
    assert {(row["requested_bytes"], row["freed_us"] is not None) for row in rows} == set(lives)
    assert set(load(job.out, rank=[1])["rank"]) == {1}

    timeline = Timeline(job, "--steps", "1-2")
    for rank in (0, 1):
        assert [name for name, _, _ in timeline.slices[f"rank {rank}/steps"]] == ["step 1", "step 2"]
        assert timeline.points[f"rank {rank}/device 0 from CUDA"][0][1] == sum(
            row["bytes"] for row in rows[2:4]
        )
    regions = [slices for track, slices in timeline.slices.items() if track.startswith("rank 0/regions")]
    assert [[name for name, _, _ in slices] for slices in regions] == [["=r1", "=r2"]]


def test_managed_memory_has_no_row_as_in_a_report(job, load):
    job.run(program("failing_requests"), "alloc", 50, "managed", 600)
    assert load(job.out)["bytes"] == [50 * MIB]


@pytest.mark.long
def test_each_block_is_written_once_however_many_stretches_the_trace_takes(job):
    play(job, "malloc 5000", "churn 160000", "free 5000", "malloc 6000", STACKS="python", RING="1G")
    rows = list(csv.reader(io.StringIO(job.command("export", job.out, "-o", "/dev/stdout").stdout)))[1:]
    assert len(rows) == 160002
    assert [row[5] for row in rows if not row[7]] == ["6000"]
    assert all(int(row[6]) <= int(row[7]) for row in rows if row[7])


@pytest.mark.parametrize("name", ['=1+1,"a"\nb.py', "'quoted.py"])
def test_a_name_is_no_formula_in_the_file_and_is_itself_when_loaded(job, load, name):
    frames = [{"filename": name, "name": "f", "line": 3}]
    block = {
        "address": 1 << 30,
        "size": 512,
        "requested_size": 512,
        "state": "active_allocated",
        "frames": frames,
    }
    segment = {"device": 0, "address": 1 << 30, "total_size": 2 * MIB, "stream": 0, "segment_type": "small"}
    path = job.folder / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": [segment | {"blocks": [block]}], "device_traces": [[]]}))
    (row,) = csv.DictReader(io.StringIO(job.command("export", path, "-o", "/dev/stdout").stdout))
    assert row["line"] == f"'{name}:3 (f)"
    assert load(path)["line"] == [f"{name}:3 (f)"]
    assert "is what is being read" in job.command("export", path, "-o", path, status=1).stderr


def test_bad_requests_name_their_cause_and_leave_no_file(job, load):
    play(job, "step 0", plant(1000))
    assert "-o" in job.command("export", job.out, status=2).stderr
    assert "csv or perfetto" in job.command("export", job.out, "--format", "xls", "-o", "x", status=2).stderr
    assert "does not hold step 9" in job.command("export", job.out, "--steps", 9, "-o", "x", status=1).stderr
    assert sorted(job.folder.iterdir()) == [job.out]
    with pytest.raises(RuntimeError, match="does not exist"):
        load(job.folder / "absent")
    with pytest.raises(ValueError, match="--colour"):
        load(job.out, colour="red")
    with pytest.raises(ValueError, match="consecutive"):
        load(job.out, steps=[2, 5, 9])
