"""Steps, regions and dumps for gpumemtrace. Every call does nothing when the library is not preloaded."""

import contextlib
import ctypes
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex

__all__ = ["dump", "region", "step"]

_process = ctypes.CDLL(None)


def _function(name: str, *argument_types: Any) -> Callable[..., None]:
    if not hasattr(_process, name):
        return lambda *_: None
    function: Callable[..., None] = ctypes.CFUNCTYPE(None, *argument_types)((name, _process))
    return function


_step = _function("gpumemtrace_step", ctypes.c_int64)
_region_begin = _function("gpumemtrace_region_begin", ctypes.c_char_p)
_region_end = _function("gpumemtrace_region_end")
_dump = _function("gpumemtrace_dump", ctypes.c_char_p)


def step(number: SupportsIndex | None = None) -> None:
    """Begins step `number`, or the next one. The first call turns automatic counting off."""
    _step(-1 if number is None else operator.index(number))


@contextlib.contextmanager
def region(name: str | os.PathLike[str]) -> Iterator[None]:
    """Dumps the events within to the folder `name` when it ends, and logs their peak."""
    _region_begin(os.fsencode(name))
    try:
        yield
    finally:
        _region_end()


def dump(name: str | os.PathLike[str]) -> None:
    """Dumps the latest events and every live block to the folder `name`."""
    _dump(os.fsencode(name))
