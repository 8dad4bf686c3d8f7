"""`gpumemtrace doctor`, on the simulated device and without any."""

import json
import platform
import shutil
import sys
from importlib.metadata import version

import pytest
from harness import COMMAND, LIBRARY, MIB

REMAINDER = "the driver's own figure for the process (context, kernels)"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def doctor(job, *python, command=COMMAND, status=0, **options):
    """The report, with each topic's status and text under its name."""
    words = [command, "doctor", "--json", *(["--", *python] if python else [])]
    report = json.loads(job.run(*words, status=status, preload=(), **options).stdout)
    return report | {check["topic"]: f"{check['status']}: {check['text']}" for check in report["checks"]}


def test_a_healthy_machine_with_pytorch(job):
    (job.folder / "tmp").mkdir()
    env = {"CUDASIM_CONTEXT_BYTES": str(300 * MIB), "TMPDIR": str(job.folder / "tmp")}
    report = doctor(job, sys.executable, env=env, devices=2, RANKS="7")
    assert {check["status"] for check in report["checks"]} == {"ok"}, report["checks"]
    assert str(LIBRARY) in report["library"]
    assert report["glibc"] == "ok: " + platform.libc_ver()[1]
    assert "version 0.0-simulated; CUDA 13.0; devices: 2; the first is Simulated GPU" in report["driver"]
    assert "counts 302.00 MiB for the test job, of which 2.00 MiB" in report["nvml"]
    assert report["python"] == "ok: " + platform.python_version()
    assert version("torch") in report["pytorch"]
    assert "backend: native" in report["pytorch"]
    assert {"allocations through CUDA", REMAINDER, "PyTorch's tensors", "Python stacks"} < {
        *report["captured"]
    }
    assert "ranks outside GPUMEMTRACE_RANKS" in report["not_captured"]
    assert not report["not_tried"]
    assert [path.name for path in job.folder.rglob("*")] == ["tmp"]


def test_another_backend_and_no_python_stacks(job):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    report = doctor(job, sys.executable, env=env, STACKS="native")
    assert "backend: cudaMallocAsync" in report["pytorch"]
    assert report["tracker"].startswith("limited: not attached")
    assert "Python stacks" in report["not_captured"]


def test_without_a_gpu_it_says_what_it_could_not_try(job):
    report = doctor(job, sys.executable, env=NO_GPU)
    assert report["library"].startswith("ok")
    assert report["driver"].startswith("limited")
    assert "no usable GPU: cuInit failed with error 100" in report["driver"]
    assert report["tracker"].startswith("limited: libc10_cuda has the symbols that it needs; not tried")
    assert {"allocations through CUDA", "PyTorch's tensors"} < {*report["not_tried"]}


def test_without_a_driver_or_nvml(job):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (job.folder / name).write_text("not a library")
    text = job.run(COMMAND, "doctor", preload=(), env={"LD_LIBRARY_PATH": str(job.folder)}).stdout
    assert f"limited  driver     no usable GPU: {job.folder}/libcuda.so.1" in text
    assert f"limited  nvml       {job.folder}/libnvidia-ml.so.1" in text
    assert "Not tried:\n  allocations through CUDA\n  Python and PyTorch" in text


def test_a_container_and_another_tool(job):
    report = doctor(job, env={"CUDASIM_NVML_FOREIGN_PID": "1", "NVTX_INJECTION64_PATH": "/opt/tool.so"})
    assert "no figure for our pid" in report["nvml"]
    assert "/opt/tool.so" in report["nvtx"]
    assert {REMAINDER, "NVTX ranges and markers"} < {*report["not_captured"]}


def test_nvtx_that_is_turned_off_is_not_captured(job):
    assert "NVTX ranges and markers" in doctor(job, NVTX="off")["not_captured"]


def test_bad_settings_and_an_unusable_folder_are_problems(job):
    (job.folder / "file").touch()
    report = doctor(job, status=1, env=NO_GPU, RING="1K", STPES="2", DIR="file/out")
    ring, unknown, output = (check["text"] for check in report["checks"] if check["status"] == "problem")
    assert "GPUMEMTRACE_RING=1K is not valid" in ring
    assert "GPUMEMTRACE_STPES is not a setting" in unknown
    assert output.endswith("file: not a folder")


def test_without_a_temporary_folder_the_other_checks_are_still_shown(job):
    report = doctor(job, status=1, env={"TMPDIR": str(job.folder / "missing")})
    assert report["tracing"].startswith("problem") and len(report["checks"]) > 1


def test_a_small_disk_and_staging_in_memory_are_limits(job):
    report = doctor(job, env=NO_GPU, RING="1000000G", STAGING="memory")
    assert report["output"].startswith("limited")
    assert "a kill loses the last quarter second" in report["staging"]


def test_a_missing_or_broken_library_is_a_problem(job):
    for folder in ("bin", "lib"):
        (job.folder / folder).mkdir()
    moved = shutil.copy(COMMAND, job.folder / "bin")
    assert "is missing" in doctor(job, command=moved, status=1)["library"]
    (job.folder / "lib/libgpumemtrace.so").write_text("not a library")
    report = doctor(job, command=moved, status=1)
    assert report["library"].startswith("problem: it does not load")
    assert "allocations through CUDA" in report["not_captured"]


@pytest.mark.parametrize(
    ("python", "expected"),
    [
        (["no-such-python"], "cannot run no-such-python"),
        (["true"], "did not answer as a Python 3 would"),
        (["sh", "-c", "echo broken; exit 3"], "exited with status 3. broken"),
        (["env", "-u", "LD_PRELOAD", sys.executable, "-S"], "the library is not loaded into it"),
    ],
)
def test_an_unusable_python_is_a_problem(job, python, expected):
    assert expected in doctor(job, *python, status=1, env=NO_GPU)["python"]


def test_a_python_without_pytorch(job):
    assert "No module named 'torch'" in doctor(job, sys.executable, "-S", env=NO_GPU)["pytorch"]
