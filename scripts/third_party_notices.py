"""third_party_notices.py TOOLCHAIN LIBUNWIND: prints the licences of what scripts/package ships."""

import json
import sys
from pathlib import Path

INTRODUCTION = """\
gpumemtrace's binaries contain the software below. lib/gpumemtrace holds conda-forge's unchanged builds of
elfutils and of the libraries that it needs; the command loads them from there, so they can be replaced.
The source of elfutils is at https://sourceware.org/elfutils/ftp/, and the recipe of this build, with its
patches, is at https://github.com/conda-forge/elfutils-feedstock.
No CUDA, PyTorch or Python code is contained."""

CONDA_PACKAGES = [
    "bzip2",
    "cli11",
    "elfutils",
    "fmt",
    "liblzma",
    "libzlib",
    "nlohmann_json",
    "tsl_robin_map",
    "xxhash",
    "yaml-cpp-static",
    "zstd",
]


def print_section(title: str, files: list[Path]) -> None:
    print(f"\n{'=' * 80}\n{title}\n{'=' * 80}")
    for file in files:
        print(f"\n{file.read_text().strip()}")


def main(toolchain: Path, libunwind: Path) -> None:
    records = [json.loads(path.read_text()) for path in toolchain.glob("conda-meta/*.json")]
    packages = {record["name"].partition("_linux-")[0]: record for record in records}

    def licences(name: str, pattern: str = "*") -> list[Path]:
        folder = Path(packages[name]["extracted_package_dir"], "info/licenses")
        if files := sorted(path for path in folder.rglob(pattern) if path.is_file()):
            return files
        sys.exit(f"{folder} has no licence. If conda's cache was cleared, delete {toolchain} too.")

    print(INTRODUCTION)
    for name in CONDA_PACKAGES:
        print_section(f"{name} {packages[name]['version']} ({packages[name]['license']})", licences(name))
    print_section("libunwind (MIT)", [libunwind / "COPYING"])
    print_section(
        f"libgcc and libstdc++ {packages['gcc_impl']['version']} ({packages['gcc_impl']['license']})",
        [toolchain / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"],
    )
    print_section("The GPL, on which the LGPL and GCC's exception build", licences("ld_impl", "COPYING3"))


main(*map(Path, sys.argv[1:]))
