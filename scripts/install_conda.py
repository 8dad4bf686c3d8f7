"""install_conda.py PREFIX SPEC...: installs packages from conda-forge, without conda.

As in conda, CONDA_SUBDIR names another platform, and CONDA_OVERRIDE_GLIBC an older system.
"""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, *specs: str) -> None:
    platform = rattler.Subdir(os.environ.get("CONDA_SUBDIR") or str(rattler.Subdir.current()))
    system = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    packages = await rattler.solve(
        ["conda-forge"], specs, platforms=[platform, "noarch"], virtual_packages=system
    )
    await rattler.install(packages, prefix, platform=platform, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # rattler's threads sometimes abort an interpreter that is shutting down
