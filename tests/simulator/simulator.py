"""Starts processes on the simulated CUDA device, and controls the device from inside them.

include/simulator.h says what each control and counter means.
"""

import ctypes
import functools
import importlib.util
import os
import runpy
from pathlib import Path

PYTHON_SITE = Path(__file__).resolve().with_name("python_site")


@functools.cache
def _cuda_major() -> str:
    """That of the installed PyTorch, which is slow to import."""
    torch = importlib.util.find_spec("torch")
    if not torch or not torch.origin:
        return "13"
    version = runpy.run_path(str(Path(torch.origin).with_name("version.py")))["cuda"]
    return str(version or "13").split(".")[0]


def _before(folder: Path, variable: str) -> str:
    return ":".join(filter(None, [str(folder), os.environ.get(variable)]))


def environment(
    build_dir: Path,
    capacity: int | None = None,
    devices: int = 1,
    pytorch: bool = True,
) -> dict[str, str]:
    """Returns the variables to add to the environment of a child, which uses this interpreter's PyTorch."""
    libraries = build_dir.resolve() / "simulator"
    if not (libraries / "libcuda.so.1").exists():
        raise FileNotFoundError(f"the simulator is not built in {libraries}")
    variables = {"LD_LIBRARY_PATH": _before(libraries, "LD_LIBRARY_PATH"), "CUDASIM_DEVICES": str(devices)}
    if capacity is not None:
        variables["CUDASIM_CAPACITY"] = str(capacity)
    if pytorch:
        # PyTorch's RPATH beats LD_LIBRARY_PATH, but not a library that is already loaded.
        variables["LD_PRELOAD"] = variables["CUDASIM_STAND_INS"] = ":".join(
            str(libraries / f"lib{name}.so.{_cuda_major()}") for name in ("cudart", "cublas", "cublasLt")
        )
        variables["CUDASIM_CUDNN"] = str(libraries / "cudnn/libcudnn.so.9")
        variables["PYTHONPATH"] = _before(PYTHON_SITE, "PYTHONPATH")
        variables["TRITON_LIBCUDA_PATH"] = str(libraries)
    return variables


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _counter(name: str, *arguments: int) -> int:
    function = getattr(_driver(), name)
    function.restype = ctypes.c_uint64
    return int(function(*arguments))


def set_capacity(device: int, size: int) -> None:
    _driver().cudasim_set_capacity(device, ctypes.c_uint64(size))


def set_other_process_bytes(device: int, size: int) -> None:
    _driver().cudasim_set_other_process_bytes(device, ctypes.c_uint64(size))


def hold_events(hold: bool) -> None:
    _driver().cudasim_hold_events(int(hold))


def device_bytes(device: int = 0) -> int:
    return _counter("cudasim_device_bytes", device)


def peak_device_bytes(device: int = 0) -> int:
    return _counter("cudasim_peak_device_bytes", device)


def pinned_bytes() -> int:
    return _counter("cudasim_pinned_bytes")


def capture_violations() -> int:
    return _counter("cudasim_capture_violations")
