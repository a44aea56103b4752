"""Installs a conda environment file into a folder, on a machine with no conda.

usage: install_environment.py ENVIRONMENT.yml PREFIX
"""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def install(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(environment["channels"], environment["dependencies"], virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2])))
