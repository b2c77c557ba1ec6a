"""Checks that includes point one way: each folder includes only itself and those below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may also include what these may.
MAY_INCLUDE = {
    "include": [],
    "src/base": [],
    "src/ir": ["src/base"],
    "src/eval": ["src/ir"],
    "src/network": ["src/eval"],
    "src/passes": ["src/eval"],
    "src/format": ["src/ir"],
    "src/builder": ["src/network", "src/passes", "src/format"],
    "src/plan": ["src/ir"],
    "src/runtime": ["src/plan", "src/eval", "src/format"],
    "src/cpu": ["src/runtime"],
    "src/cuda/kernels": [],
    "src/cuda/driver": ["src/runtime"],
    "src/cuda/jit": ["src/cuda/driver"],
    "src/cuda/vendor": ["src/cuda/driver"],
    "src/cuda/weights": ["src/cuda/jit"],
    "src/cuda/codegen": ["src/cuda/jit"],
    "src/cuda/tactics": ["src/cuda/codegen", "src/cuda/vendor", "src/cuda/weights"],
    "src/cuda/run": ["src/cuda/codegen", "src/cuda/vendor"],
    "src/cuda/compile": ["src/cuda/tactics", "src/cuda/run"],
    "src/cuda": ["src/cuda/compile"],
    "src/analysis": ["src/builder", "src/plan"],
    "src/boundary": ["include", "src/format"],
    "src/api/binary": ["src/boundary"],
    "src/plugins": ["src/api/binary", "src/network", "src/cuda"],
    "src/session": ["src/plugins", "src/analysis", "src/cpu"],
    "src/api/kiln": ["src/session"],
    "src/api/tensorrt": ["src/session"],
    "src/provider": ["include"],
    "cli": ["include"],
    "python": ["include"],
}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SOURCES = {".cpp", ".cuh", ".h"}


def reachable(folder: str) -> set[str]:
    return {folder}.union(*map(reachable, MAY_INCLUDE[folder]))


def folder_of(file: Path, root: Path) -> str:
    """The innermost folder that has a row, or else the file's own."""
    folders = [folder.as_posix() for folder in file.relative_to(root).parents]
    return next((folder for folder in folders if folder in MAY_INCLUDE), folders[0])


def resolve(name: str, includer: Path, root: Path) -> Path | None:
    """The project's file that the compiler would find, if any."""
    for base in (includer.parent, root / "src", root / "include", root / "tests", root):
        file = (base / name).resolve()
        if file.is_file() and file.is_relative_to(root):
            return file
    return None


def violations(root: Path) -> Iterator[str]:
    tops = ("cli", "include", "python", "src")
    files = [file for top in tops for file in (root / top).rglob("*")]
    for file in sorted(file for file in files if file.suffix in SOURCES):
        folder, shown = folder_of(file, root), file.relative_to(root)
        if folder not in MAY_INCLUDE:
            yield f"{shown}: {folder} has no row in tools/{Path(__file__).name}"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            included = resolve(match[1], file, root) if match else None
            if included and folder_of(included, root) not in reachable(folder):
                yield f"{shown}:{number}: {folder} may not include {included.relative_to(root)}"


if __name__ == "__main__":
    found = list(violations(Path(__file__).resolve().parents[1]))
    sys.exit("\n".join(found) or 0)
