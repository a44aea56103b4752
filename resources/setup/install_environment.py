"""Installs a conda environment file into a folder, on a machine with no conda.

usage: install_environment.py ENVIRONMENT.yml PREFIX
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import rattler
import yaml


async def install(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(environment["channels"], environment["dependencies"], virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=sys.stderr.isatty())
    # Packages of ours that carry these libraries must carry their licences too.
    for record in (json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json")):
        for licences in Path(record["extracted_package_dir"]).glob("info/licenses"):
            shutil.copytree(licences, prefix / "share/licenses" / record["name"], dirs_exist_ok=True)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2])))
