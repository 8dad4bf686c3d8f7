"""install_python.py VERSION PREFIX: installs that CPython from conda-forge, without conda."""

import asyncio
import sys

import rattler


async def install(version: str, prefix: str) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [f"python={version}"], virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
