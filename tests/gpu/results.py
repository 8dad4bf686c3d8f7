"""Prints and saves each verdict as it comes, with the logs of every point and the traces of failures.

So that they are easy to copy, there are at most six files, of under 16 MiB each and 64 MiB in all.
"""

import io
import json
import tarfile
import textwrap
from collections import Counter
from pathlib import Path

from harness import MIB
from points import Point
from workbench import FAILED, UNCHECKED, Verdict

ARCHIVES = [f"failures-{number}.tar" for number in (1, 2, 3)]
FILES = ["verdicts.txt", "verdicts.json", "logs.txt", *ARCHIVES]
LARGEST_FILE = 15 * MIB
LARGEST_POINT = 7 * MIB  # compressed; so that a few failures leave room for the others
LARGEST_SOURCE = 128 * MIB  # so that packing stays quick
LOG_ENDS = 24_000  # bytes that are kept of each end of a log


def shortened(log: Path) -> str:
    size = log.stat().st_size
    with log.open("rb") as file:
        data = file.read(2 * LOG_ENDS if size <= 2 * LOG_ENDS else LOG_ENDS)
        if size > 2 * LOG_ENDS:
            file.seek(size - LOG_ENDS)
            data += b"\n[...]\n" + file.read(LOG_ENDS)
    return data.decode(errors="replace")


def pack(folder: Path, files: list[Path]) -> bytes | None:
    if sum(file.stat().st_size for file in files) > LARGEST_SOURCE:
        return None
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for file in files:
            archive.add(file, file.relative_to(folder.parent))
    return buffer.getvalue() if buffer.tell() <= LARGEST_POINT else None


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: list[dict[str, object]] = []
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)

    def say(self, text: str) -> None:
        print(text, flush=True)
        with open(self.folder / "verdicts.txt", "a") as file:
            print(text, file=file)

    def add(self, point: Point, verdict: Verdict, seconds: float, work: Path) -> None:
        word, detail = verdict
        self.say(
            f"{point.number} {word:<12}{point.title} ({seconds:.0f} s)\n{textwrap.indent(detail, ' ' * 15)}"
        )
        self.entries.append(
            {
                "point": point.number,
                "title": point.title,
                "verdict": word,
                "detail": detail,
                "seconds": seconds,
            }
        )
        (self.folder / "verdicts.json").write_text(json.dumps(self.entries, indent=1) + "\n")
        try:
            self.keep_logs(work)
            if word == FAILED:
                self.say(" " * 15 + self.keep_files(work))
        except OSError as error:
            self.say(" " * 15 + f"Its files could not be kept: {error}")

    def keep_logs(self, work: Path) -> None:
        with open(self.folder / "logs.txt", "ab") as file:
            for log in sorted(work.glob("*/*.log")):
                if text := shortened(log):
                    data = f"==== {log.relative_to(work.parent)}\n{text}\n".encode()
                    file.write(data[: max(0, LARGEST_FILE - file.tell())])

    def keep_files(self, work: Path) -> str:
        """Pickles have the names of native frames, which only this machine knows; but they go first."""
        files = [path for path in sorted(work.rglob("*")) if path.is_file()]
        data, left_out = pack(work, files), ""
        if data is None:
            data, left_out = (
                pack(work, [file for file in files if file.suffix != ".pickle"]),
                ", without pickles",
            )
        for path in (self.folder / name for name in ARCHIVES):
            if data and len(data) + (path.stat().st_size if path.exists() else 0) <= LARGEST_FILE:
                member = tarfile.TarInfo(f"{work.name}.tar.gz")
                member.size = len(data)
                with tarfile.open(path, "a") as archive:
                    archive.addfile(member, io.BytesIO(data))
                return f"Its traces are in {path.name}{left_out}."
        return "Its traces are too large to keep; its logs are in logs.txt."

    def sum_up(self) -> bool:
        """Says whether nothing failed."""
        tally = Counter(str(entry["verdict"]) for entry in self.entries)
        parts = []
        for word, count in sorted(tally.items()):
            numbers = sorted(str(entry["point"]) for entry in self.entries if entry["verdict"] == word)
            parts.append(
                f"{count} {word}" + (f" ({', '.join(numbers)})" if word in (FAILED, UNCHECKED) else "")
            )
        self.say(f"\nThe verdicts and the logs are in {self.folder}\n{', '.join(parts)}")
        return not tally[FAILED]
