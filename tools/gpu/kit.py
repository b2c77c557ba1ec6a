"""Packs what `python -m tools.gpu` runs, for a checkout on a machine that cannot build it.

python -m tools.gpu.kit BUILD_FOLDER ARCHIVE
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes

from tools.gpu.checks import PROGRAMS

# The other libraries that the programs link are part of every Debian and Ubuntu.
CARRIED = re.compile(r"^\s*(lib(?:fmt|zip)\.so\S*) => (\S+)", re.MULTILINE)


def is_binary(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(4) == b"\x7fELF"


def assemble(build: Path, kit: Path) -> None:
    (kit / "bin").mkdir(parents=True)
    for name in ["kiln", "run_cases", "test_stress", *PROGRAMS]:
        shutil.copy(build / "bin" / name, kit / "bin")
    shutil.copytree(build / "lib", kit / "lib", symlinks=True)
    linked = subprocess.check_output(["ldd", build / "bin/kiln"], text=True)
    for name, path in CARRIED.findall(linked):
        shutil.copy(path, kit / "lib" / name)

    # The values that ONNX's tests expect depend on the version of ml_dtypes, so it goes along.
    for package in *build.glob("python/tensorkiln*"), Path(ml_dtypes.__file__).parent:
        left_out = shutil.ignore_patterns("bin", "__pycache__")
        shutil.copytree(package, kit / "python" / package.name, ignore=left_out)
    (kit / "python/tensorkiln/bin").symlink_to("../../bin")
    subprocess.run(["strip", "--strip-unneeded", *filter(is_binary, kit.rglob("*"))], check=True)


def main(build: str, archive: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        assemble(Path(build), Path(folder, "build"))
        subprocess.run(["tar", "-czf", archive, "-C", folder, "build"], check=True)
    size, version = Path(archive).stat().st_size / 2**20, sys.version_info
    print(f"{archive}: {size:.0f} MiB, for Python {version.major}.{version.minor}")


if __name__ == "__main__":
    main(*sys.argv[1:])
