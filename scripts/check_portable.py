"""check_portable.py GLIBC FOLDER...: fails if a binary there needs more than that glibc and its folder."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

GLIBC_LIBRARY = re.compile(r"(lib(c|m|dl|pthread|rt)|ld-linux-[\w-]+)\.so\.\d")


def is_provided(symbol_version: str, glibc: str) -> bool:
    numbers = re.fullmatch(r"GLIBC_(\d+)\.(\d+)(\.\d+)?", symbol_version)
    return numbers is not None and [int(numbers[1]), int(numbers[2])] <= [int(n) for n in glibc.split(".")]


def problems(binary: Path, root: Path, glibc: str) -> Iterator[str]:
    with binary.open("rb") as file:
        sections = list(ELFFile(file).iter_sections())
        tags = [
            tag for section in sections if isinstance(section, DynamicSection) for tag in section.iter_tags()
        ]
        needed_versions = [
            (str(library.name), version.name)
            for section in sections
            if isinstance(section, GNUVerNeedSection)
            for library, versions in section.iter_versions()
            for version in versions
        ]

    own_folders = []
    for search_path in (
        getattr(tag, kind) for tag in tags for kind in ("rpath", "runpath") if hasattr(tag, kind)
    ):
        for entry in search_path.split(":"):
            folder = Path(entry.replace("$ORIGIN", str(binary.parent))).resolve()
            if entry.startswith("$ORIGIN") and folder.is_relative_to(root):
                own_folders.append(folder)
            else:
                yield f"searches {entry}, which is outside the package"
    for library in (tag.needed for tag in tags if hasattr(tag, "needed")):
        if not GLIBC_LIBRARY.fullmatch(library) and not any((f / library).exists() for f in own_folders):
            yield f"needs {library}, which is neither glibc's nor in the package"
    for library, version in needed_versions:
        if GLIBC_LIBRARY.fullmatch(library) and not is_provided(version, glibc):
            yield f"needs {version}"


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def main(glibc: str, *folders: str) -> None:
    found = []
    for root in (Path(folder).resolve() for folder in folders):
        binaries = [path for path in sorted(root.rglob("*")) if path.is_file() and is_elf(path)]
        if not binaries:
            found.append(f"{root} holds no binary")
        found += [f"{binary} {problem}" for binary in binaries for problem in problems(binary, root, glibc)]
    if found:
        sys.exit("\n".join([f"Not portable to glibc {glibc}:", *found]))


main(*sys.argv[1:])
