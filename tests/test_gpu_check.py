"""scripts/gpu-check itself, run on the simulator. None of this says anything about hardware."""

import os
import re
import subprocess
import sys
import tarfile

import pytest
from harness import BUILD, MIB, ROOT, TIMEOUT, program


def gpu_check(kit, *arguments, status=0, python=sys.executable, **variables):
    words = [python, ROOT / "scripts/gpu-check", "--kit", kit, *arguments]
    result = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def points_with(verdict, output):
    return re.findall(rf"^(\d[a-z]) {verdict}", output, re.MULTILINE)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    path = tmp_path_factory.mktemp("kit") / "kit.tar.gz"
    gpu_check(path, "--prepare", "--no-build")
    return path


def test_the_kit_is_small_and_brings_the_libraries_that_it_needs(kit):
    assert kit.stat().st_size < 32 * MIB
    with tarfile.open(kit) as archive:
        assert {"spare/libdw.so.1", "cuda/libcudart.so.13", "cuda/libcupti.so.13"} < {*archive.getnames()}


def test_every_point_gets_a_verdict(kit):
    output = gpu_check(kit, "--simulator", "--oracle", "plain and (caught_oom or two_devices)")
    first, *_, last = output.splitlines()
    assert "proves nothing about hardware" in first
    assert first == last
    assert "Simulated GPU" in output
    assert points_with("passed", output) == ["1a", "1b", "1c", "2a", "2b", "3b", "4c", "5d", "6a", "6b"]
    assert points_with("observed", output) == ["3a", "4b"]
    assert points_with("not checked", output) == ["2c", "4a", "5a", "5b", "5c"]
    assert "1 of 2 selected tests" in output
    assert "[two_devices-plain]: it needs two GPUs" in output


def test_a_library_that_records_nothing_fails(kit, tmp_path):
    broken = tmp_path / "broken.tar.gz"
    with tarfile.open(kit) as source, tarfile.open(broken, "w:gz", compresslevel=0) as target:
        for member in source:
            target.addfile(member, source.extractfile(member))
        target.add(program("odd_nvml_plugin.so"), "lib/libgpumemtrace.so")
    output = gpu_check(broken, "--simulator", "--only", "1,2a", status=1)
    assert points_with("FAILED", output) == ["1a", "1b", "1c", "2a"]
    assert "nothing was recorded" in output


def test_it_says_what_it_cannot_check(kit, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    output = gpu_check(
        kit, "--simulator", "--only", "5d,6", python=tmp_path / "bin/python", CUDASIM_NVML_FOREIGN_PID="1"
    )
    assert output.count("has no PyTorch") == 2
    assert points_with("observed", output) == ["5d"]
    assert not points_with("passed", output)


def test_it_refuses_to_run_without_a_gpu_or_a_kit(kit):
    assert "no usable NVIDIA GPU" in gpu_check(kit, status=1, CUDA_VISIBLE_DEVICES="")
    assert "is the simulator" in gpu_check(kit, status=1, LD_LIBRARY_PATH=str(BUILD / "simulator"))
    assert "--prepare" in gpu_check(kit.with_name("missing"), status=1)
    assert "not '9'" in gpu_check(kit, "--only", "9", status=1)
