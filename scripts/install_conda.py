"""install_conda.py PREFIX SPEC...: installs packages from conda-forge, without conda."""

import asyncio
import sys

import rattler


async def install(prefix: str, *specs: str) -> None:
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())  # CONDA_OVERRIDE_*
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
