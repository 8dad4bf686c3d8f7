"""`--redact` leaves the private things out of every output, and changes no figure."""

import base64
import json
import re
import shutil
import socket
import zlib

import pytest
from harness import MIB, Job, program, script
from pickle_rules import load_checked

PRIVATE = "swordfish"


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("private"))
    job.run(*script("private_job"), f"--dataset={PRIVATE}", CYCLES="on", STACKS="python", CHECK_STACKS="off")
    job.wait_for_converters()
    return job


def packed_in_page(page):
    details = re.findall(r'id="detail-\d+">([^<]*)', page)
    return "".join(zlib.decompress(base64.b64decode(detail)).decode(errors="replace") for detail in details)


def all_output(job, *arguments):
    """Both streams, and the file that is named last, if one is."""
    ran = job.command(*arguments)
    path = job.folder / str(arguments[-1])
    written = path.read_text(errors="replace") if path.is_file() else ""
    return ran.stdout + ran.stderr + written + packed_in_page(written)


@pytest.mark.parametrize(
    "arguments",
    [
        ["report"],
        ["report", "--json", "--by", "holder"],
        ["report", "--html", "page.html"],
        ["convert", "--json", "-o", "whole.pickle"],
        ["export", "--json", "-o", "blocks.csv"],
    ],
    ids=" ".join,
)
def test_nothing_private_is_printed_or_written(private, arguments):
    command, *options = arguments
    assert PRIVATE in all_output(private, command, private.out, *options)
    redacted = all_output(private, command, private.out, "--redact", *options)
    assert PRIVATE not in redacted
    assert not re.search(rf"{re.escape(socket.gethostname())}[_-]\d", redacted)


def test_the_page_s_packed_blocks_lose_their_source_and_keys_but_not_their_lines(private):
    def packed(*flag):
        private.command("report", private.out, *flag, "--html", "packed.html")
        return packed_in_page((private.folder / "packed.html").read_text())

    assert PRIVATE in packed()
    redacted = packed("--redact")
    assert PRIVATE not in redacted and "cache['***']" in redacted and "private_job.py:" in redacted


def test_the_figures_and_the_lines_stay(private):
    plain, redacted = (
        json.loads(private.command("report", private.out, "--json", *flag).stdout)["traces"][0]
        for flag in ([], ["--redact"])
    )
    for key in ("parts", "categories", "groups", "remedies"):
        assert redacted[key] == plain[key]
    assert {"name": "cache['***']", "bytes": 30 * MIB}.items() <= redacted["holders"]["groups"][0].items()


def test_a_pickle_is_cleaned_when_it_is_the_input(private):
    plain = private.convert()
    assert {"host", "command"} <= set(plain["gpumemtrace"]["facts"])
    assert PRIVATE not in all_output(private, "convert", "converted.pickle", "--redact", "-o", "cut.pickle")
    assert not {"host", "command"} & set(load_checked(private.folder / "cut.pickle")["gpumemtrace"]["facts"])


@pytest.mark.long
def test_compiled_code_keeps_its_frames_and_loses_their_text(job):
    job.run(*script("private_job"), "compile", STACKS="python", CHECK_STACKS="off")

    def traces(snapshot):
        frames = [frame for event in snapshot["device_traces"][0] for frame in event["frames"]]
        return {frame["fx_original_trace"] for frame in frames if "fx_original_trace" in frame}

    assert any(PRIVATE in trace for trace in traces(job.convert()))
    redacted = traces(job.convert("--all", "--redact"))
    assert any("private_job.py" in trace for trace in redacted) and PRIVATE not in str(redacted)


def test_another_host_leaves_the_names_of_traces_and_of_files(job):
    for _ in range(2):
        job.run(program("scripted_job"), "keep=1000", RUN="twins")
    for trace in job.traces():
        shutil.move(trace, trace.with_name(trace.name.replace(socket.gethostname(), "gpu-node-17.lab")))
    # Their rank does not tell the two apart.
    for command in (["report"], ["leaks"], ["export", "-o", "job.pftrace"]):
        assert all(trace.name in all_output(job, *command, job.out) for trace in job.traces())
    assert "gpu-node-17" not in all_output(job, "report", job.out, "--redact")
    assert "gpu-node-17" not in all_output(job, "export", job.out, "--redact", "-o", "job.pftrace")
    assert "gpu-node-17" not in all_output(job, "convert", job.out, "--redact", "--json")
    names = [path.name for path in (job.out / "final").iterdir()]
    assert len(names) == 2 and all(name.startswith("rank0_xxx_") for name in names)
