"""Collects the licences of the others' code that a wheel holds, from the packages it came from.

python tools/licenses.py BUILD_FOLDER OUTPUT_FOLDER
"""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# Debian's packages whose code is compiled in, or is a part of the page that `kiln inspect` writes.
COMPILED_IN = [
    "libcli11-dev",
    "libflatbuffers-dev",
    "libprotozero-dev",
    "libxxhash-dev",
    "nlohmann-json3-dev",
    "node-dagre-layout",
    "node-graphlibrary",
    "node-lodash",
]
# Every system has these, so auditwheel leaves them out.
NOT_BUNDLED = re.compile(r"lib(c|dl|m|pthread|rt|z|gcc_s|stdc\+\+|tensorkiln)\.so")
SHARED_TEXTS = Path("/usr/share/common-licenses")


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def bundled_packages(build: Path) -> set[str]:
    """The owners of the libraries that `kiln` loads, which are all that any part of ours does."""
    packages = set()
    for name, path in re.findall(r"(\S+) => (/\S+)", output("ldd", build / "bin/kiln")):
        if not NOT_BUNDLED.match(name):
            file = Path(path).resolve()  # Without /usr, which a package may or may not name.
            owner = output("dpkg-query", "--search", f"*/{file.parent.name}/{file.name}")
            packages.add(owner.split(":")[0])
    return packages


def debian_texts(package: str) -> Iterator[tuple[str, str]]:
    source = output("dpkg-query", "-W", "-f=${source:Package} ${source:Version}\n", package)
    text = Path("/usr/share/doc", package, "copyright").read_text()
    yield package, f"From the distribution's source package {source.splitlines()[0]}.\n\n{text}"
    for name in re.findall(rf"{SHARED_TEXTS}/([\w.+-]*\w)", text):
        if (SHARED_TEXTS / name).exists():
            yield name, (SHARED_TEXTS / name).read_text()


def first_comment(header: Path) -> str:
    return header.read_text().partition("*/")[0] + "*/\n"


def header_texts(build: Path) -> Iterator[tuple[str, str]]:
    nanobind = importlib.metadata.distribution("nanobind")
    yield "nanobind", Path(str(nanobind.locate_file(license_of(nanobind)))).read_text()
    robin_map = nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h")
    yield "robin-map", first_comment(Path(str(robin_map)))
    cache = (build / "CMakeCache.txt").read_text()
    if nvtx := re.search(r"^CudaHeaders_nvtx3_nvToolsExt_h:PATH=(/.*)", cache, re.MULTILINE):
        yield "nvtx", first_comment(Path(nvtx[1], "nvtx3/nvToolsExt.h"))


def license_of(distribution: importlib.metadata.Distribution) -> importlib.metadata.PackagePath:
    return next(file for file in distribution.files or [] if file.name == "LICENSE")


def main(build: Path, folder: Path) -> None:
    texts = dict(header_texts(build))
    for package in sorted(bundled_packages(build).union(COMPILED_IN)):
        texts.update(debian_texts(package))
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)


if __name__ == "__main__":
    if not shutil.which("dpkg-query"):
        sys.exit("the licences are read from Debian's or Ubuntu's packages, and this is neither")
    main(Path(sys.argv[1]), Path(sys.argv[2]))
