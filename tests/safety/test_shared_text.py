"""Traces and their results are passed around: they hold no credentials, and cannot drive a terminal."""

import json
import re
import subprocess

import pytest
from harness import COMMAND, ROOT, program
from puppet import play

MASKED = [
    (["--hf_token", "S3", "--max_tokens", "5"], "--hf_token *** --max_tokens 5"),
    (["--hf-token=S3", "--hfToken", "S3", "-APIKey", "-S3"], "--hf-token=*** --hfToken *** -APIKey ***"),
    (["+wandb.api_key=S3 S3", "HF_TOKEN=S3", "train.py"], "+wandb.api_key=*** HF_TOKEN=*** train.py"),
    (["--password", "S3 S3", "data", "--env=MY_SECRET=S3 S3"], "--password *** data --env=MY_SECRET=***"),
    (
        ["-c", "HF_TOKEN=S3 python a.py --key 'S3 S3' --secret \\\n S3\\ S3 b"],
        "-c HF_TOKEN=*** python a.py --key *** --secret \\\n *** b",
    ),
    (["-c", "login(token = 'S3 S3'); run(['--key', 'S3'])"], "-c login(token = ***); run(['--key', ***])"),
    (["--config", '{"api_key": "S3 S3", "lr": 3}'], '--config {"api_key": ***, "lr": 3}'),
    (["https://me:S3@S3@host/a@b", "--to=s3://S3:S3/S3@bucket"], "https://***@host/a@b --to=s3://***@bucket"),
    (["https://host/data?token=S3"], "https://host/data?token=***"),
]
KEPT = ["--monkey", "a", "--tokenizer=b", "--use_token", "--keys", "c", "key", "d", "tcp://host:29500", "a@b"]


def stored_bytes(job, *arguments):
    """The job is killed, so that its staging file keeps the command as it was recorded."""
    job.run(program("puppet"), *arguments, stdin="malloc 1\nkill\n", status=-9)
    return (job.traces()[0] / "staging").read_bytes()[4096:20000]


@pytest.mark.parametrize(("arguments", "shown"), [*MASKED, (KEPT, " ".join(KEPT))])
def test_secrets_are_never_stored(job, arguments, shown):
    command = f"{program('puppet')} {shown}"
    assert command.encode() in stored_bytes(job, *arguments)
    assert job.convert()["gpumemtrace"]["facts"]["command"] == command


def test_credentials_at_the_length_limit_are_not_stored(job):
    padding = "x" * (4096 - len(f"{program('puppet')}  https://hunter2"))
    stored = stored_bytes(job, padding, "https://hunter2-and-more@host")
    assert padding.encode() in stored and b"hunter" not in stored


def test_an_older_trace_s_secrets_are_masked_when_read(job):
    subprocess.run(["tar", "-xf", ROOT / "tests/golden/unmasked_command.tar.xz"], cwd=job.folder, check=True)
    masked = "train --hf_token *** --max_tokens 5 --password *** lr=3 https://***@host/data"
    assert job.convert()["gpumemtrace"]["facts"]["command"] == masked
    assert masked in job.command("info", job.out).stdout
    job.command("report", job.out, "--html", "page.html")
    assert "hunter2" not in (job.folder / "page.html").read_text()


def test_no_command_prints_a_control_character(job):
    name = "é日\x1b]0;title\x07\x9b2J\x7f\x08"
    job.out = job.folder / name
    job.run(
        program("puppet"),
        name,
        stdin=f"begin {name}\npush {name}\nmalloc 1001\npop\nend\n",
        DIR=job.out,
        CONVERT="off",
    )
    for arguments in (
        *([command, job.out] for command in ("info", "convert", "report", "analyze", "leaks", "dump")),
        ["diff", job.out, job.out],
        ["info", job.out / "absent"],
        ["info", job.out, f"--{name}"],
        ["doctor"],
    ):
        environment = job.environment(preload=(), DIR=job.out)
        result = subprocess.run([COMMAND, *arguments], capture_output=True, env=environment)
        text = (result.stdout + result.stderr).decode()
        assert text and not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", text), arguments
    assert r"é日\x1b]0;title\x07\u009b2J\u007f\x08" in job.command("info", job.out).stdout
    assert (
        json.loads(job.command("info", job.out, "--json").stdout)["traces"][0]["regions"][0]["name"] == name
    )


def test_characters_survive_the_ends_of_buffers(job):
    names = [f"{number}{'日' * 300}" for number in range(40)]
    play(job, "malloc 1", *(f"begin {name}\nend" for name in names), DUMP_ON="none")
    assert [region["name"] for region in job.info()["traces"][0]["regions"]] == names
