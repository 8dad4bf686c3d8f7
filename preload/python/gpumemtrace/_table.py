"""Reads the table of `gpumemtrace export` into columns."""

import csv
import io
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

_NUMBERS = {"rank", "device", "address", "bytes", "requested_bytes", "born_us", "freed_us", "birth_step"}
_WRONG_USAGE, _DAMAGED = 2, 3

Columns = dict[str, list[Any]]


def _command() -> str:
    """That of this package's wheel, or else the one on PATH."""
    found = shutil.which(Path(__file__).parent / "bin/gpumemtrace") or shutil.which("gpumemtrace")
    if not found:
        raise FileNotFoundError("gpumemtrace.load() needs the gpumemtrace command, which is not on PATH")
    return os.fspath(found)


def _step_range(steps: list[Any]) -> str:
    first = int(steps[0])
    if any(int(step) != expected for expected, step in enumerate(steps, first)):
        raise ValueError(f"steps must be consecutive, as range(2, 6) and '2-5' are, not {steps!r:.60}")
    return f"{first}-{steps[-1]}"


def _flags(options: dict[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, Iterable) and not isinstance(value, str):
            items = list(value)
            if not items:
                raise ValueError(f"{name}={value!r} must be non-empty")
            yield f"{flag}={_step_range(items) if name == 'steps' else ','.join(map(str, items))}"
        elif value is not None and value is not False:
            yield f"{flag}={value}"


def _number(cell: str) -> int | None:
    return int(cell) if cell else None


def _text(cell: str) -> str:
    return sys.intern(cell.removeprefix("'"))  # which keeps a spreadsheet from running it


def _read(lines: Iterable[str]) -> Columns:
    rows = csv.reader(lines)
    columns: Columns = {name: [] for name in next(rows, [])}
    readers: list[Callable[[str], object]] = [_number if name in _NUMBERS else _text for name in columns]
    for row in rows:
        # A row is short only if the command died, which its status then says.
        for column, read, cell in zip(columns.values(), readers, row, strict=False):
            column.append(read(cell))
    return columns


def load(path: str | os.PathLike[str], **options: object) -> Columns:
    """Every block's lifetime, as a dict of columns that `pandas.DataFrame` takes as it is.

    `path` is whatever the command takes, and `options` are the flags of `gpumemtrace export`: `rank=0`,
    `steps="2-5"`, `oom=True`. Raises ValueError for a bad option and RuntimeError when the command fails, and
    warns when the trace has a gap or damage.
    """
    command = [_command(), "export", *_flags(options), "--format=csv", "--output=/dev/stdout", "--", path]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as export:
            assert export.stdout
            columns = _read(io.TextIOWrapper(export.stdout, encoding="utf-8", newline=""))
        log.seek(0)
        remarks = "".join(line for line in log if not line.startswith("gpumemtrace: /dev/stdout")).strip()
    if export.returncode == _DAMAGED:
        warnings.warn(remarks, stacklevel=2)
    elif export.returncode != 0:
        error = ValueError if export.returncode == _WRONG_USAGE else RuntimeError
        raise error(remarks or f"gpumemtrace export ended with status {export.returncode}")
    return columns
