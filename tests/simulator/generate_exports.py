"""Writes C++ for the exports of a stand-in library that have no behaviour of their own.

Each is a weak function that returns success, so a definition in the simulator's sources replaces it.
"""

import argparse
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Variant(NamedTuple):
    """One ABI of a driver function."""

    base_name: str
    version: int
    per_thread: bool
    export: str


def driver_variants(typedefs: Path) -> list[Variant]:
    """Reads cudaTypedefs.h, which has one PFN_<name>_v<version>[_ptsz] type for each ABI."""
    found = sorted(
        (name, int(version), suffix)
        for name, version, suffix in set(
            re.findall(r"\*\s*PFN_(cu\w+?)_v(\d+)(_ptsz|_ptds)?\)", typedefs.read_text())
        )
    )
    versions = defaultdict(list)
    for name, version, suffix in found:
        if not suffix:
            versions[name].append(version)
    variants = []
    for name, version, suffix in found:
        # The n-th ABI is exported as _vn. A per-thread twin is named after the ABI current at its version.
        generation = sum(earlier <= version for earlier in versions[name])
        export = name + (f"_v{generation}" if generation > 1 else "") + suffix
        variants.append(Variant(name, version, bool(suffix), export))
    return variants


def exported_functions(library: Path, nm: str) -> list[str]:
    table = subprocess.run([nm, "-D", "--defined-only", library], check=True, capture_output=True, text=True)
    return re.findall(r" T (\w+)", table.stdout)


def weak_functions(names: Iterable[str]) -> str:
    # A long fills the return register, whether the caller expects a status, a size or a pointer.
    return "".join(f'extern "C" [[gnu::weak]] long {name}() {{ return 0; }}\n' for name in sorted(set(names)))


def driver_source(typedefs: Path) -> str:
    variants = driver_variants(typedefs)
    rows = "".join(
        f'    {{"{v.base_name}", {v.version}, {str(v.per_thread).lower()}, &{v.export}}},\n' for v in variants
    )
    return (
        '#include "driver/entry_points.h"\n'
        + weak_functions(variant.export for variant in variants)
        + f"const cudasim::EntryPoint cudasim::kEntryPoints[] = {{\n{rows}}};\n"
        + f"const int cudasim::kEntryPointCount = {len(variants)};\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="cudaTypedefs.h for the driver, otherwise the real library")
    parser.add_argument("output", type=Path)
    parser.add_argument("--nm", default="nm")
    args = parser.parse_args()
    if args.source.suffix == ".h":
        args.output.write_text(driver_source(args.source))
    else:
        args.output.write_text(weak_functions(exported_functions(args.source, args.nm)))


if __name__ == "__main__":
    main()
