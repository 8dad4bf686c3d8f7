"""Results go where the user pointed."""

import os
import pickle
import subprocess

import pytest
from harness import COMMAND
from puppet import play

WRITERS = {"page.html": ("report", "--html"), "one.pickle": ("convert", "-o")}


@pytest.fixture(params=WRITERS)
def name(request, job):
    play(job, "malloc 1001")
    return request.param


def words(job, name, path):
    command, flag = WRITERS[name]
    return [command, job.out, flag, path]


def check_whole(name, content):
    if name.endswith(".html"):
        assert content.rstrip().endswith((b"</html>", b"</script>"))
    else:
        assert content.endswith(b".") and pickle.loads(content)["segments"][0]["total_size"] == 1001


def test_a_fifo_is_written_through(job, name):
    os.mkfifo(job.folder / name)
    reader = job.start("cp", name, "received", preload=())
    job.command(*words(job, name, name))
    assert (job.folder / name).is_fifo()
    reader.communicate()
    check_whole(name, (job.folder / "received").read_bytes())


def test_a_link_stays_and_its_file_is_kept(job, name):
    (job.folder / "www").mkdir()
    (job.folder / name).symlink_to("www/latest")
    job.command(*words(job, name, name))
    assert "www/latest.1" in job.command(*words(job, name, name)).stderr
    assert (job.folder / name).is_symlink()
    for file in ("latest", "latest.1"):
        check_whole(name, (job.folder / "www" / file).read_bytes())


def test_a_device_is_written_through(job, name):
    master, terminal = os.openpty()
    with (job.folder / "received").open("wb") as received:
        reader = subprocess.Popen(["cat"], stdin=master, stdout=received, stderr=subprocess.DEVNULL)
    (job.folder / name).symlink_to(os.ttyname(terminal))
    job.command(*words(job, name, name))
    assert (job.folder / name).is_char_device()
    os.close(terminal)
    os.close(master)
    reader.wait()
    assert (job.folder / "received").stat().st_size > 100


def test_standard_output_gets_the_file_alone(job, name):
    command = [COMMAND, *words(job, name, "/dev/fd/1")]
    check_whole(name, subprocess.run(command, capture_output=True, check=True).stdout)
    with (job.folder / "redirected").open("wb") as file:
        subprocess.run(command, stdout=file, check=True)
    check_whole(name, (job.folder / "redirected").read_bytes())


def test_a_loop_of_links_is_an_error(job, name):
    (job.folder / name).symlink_to(name)
    assert "symbolic links" in job.command(*words(job, name, name), status=1).stderr


@pytest.mark.parametrize("folder", [[], ["-o", "gpumemtrace-out/final"]])
def test_a_link_that_came_with_the_trace_is_not_followed(job, folder):
    play(job, "malloc 1001")
    (job.out / "final").mkdir(exist_ok=True)
    (job.out / "final/rank0_memory_snapshot.pickle").symlink_to(job.folder / "elsewhere")
    job.command("convert", job.out, *folder)
    assert not (job.folder / "elsewhere").exists()


def test_a_tilde_is_the_home_folder(job):
    home = job.folder / "home"
    play(job, "malloc 1001", DIR=home / "out")
    for arguments in (
        ["convert", "~/out", "--output=~/a.pickle"],
        ["report", "~/out", "--html=~/a.html"],
        ["analyze", "~/out", "-o", "~/tables"],
        ["diff", "~/out", "~/out:rank=0"],
    ):
        job.run(COMMAND, *arguments, preload=(), env={"HOME": str(home)})
    assert {path.name for path in home.iterdir()} == {"out", "a.pickle", "a.html", "tables"}
    assert not (job.folder / "~").exists()
