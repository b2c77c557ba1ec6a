"""Runs clang-tidy on each source of a configured build that has changed since it last passed.

python tools/tidy.py CLANG_TIDY BUILD_FOLDER [FILE_OR_FOLDER ...]
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

HEADER_LINE = re.compile(r"^\.+ (.+)\n", re.MULTILINE)  # As -H prints each included file.
PRECOMPILED = re.compile(r" -Winvalid-pch| -include \S*cmake_pch\.hxx")  # Clang cannot read GCC's.
DEFINED_NAME = re.compile(
    r"^(?!namespace)\w[\w:<>,*& ]*?[ *&](\w+)(?: final)? ?[({=:][^:]", re.MULTILINE
)
BATCH = 8
SETTINGS = Path(__file__).resolve().parents[1] / ".clang-tidy"


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else "absent"


@dataclass(frozen=True)
class Source:
    file: Path
    directory: Path
    flags: str
    # Named for the tool's version and the compile command. After a clean run it holds the digest
    # of every file that was read.
    record: Path

    def passed_before(self) -> bool:
        try:
            digests = json.loads(self.record.read_text())
        except (OSError, ValueError):
            return False
        return all(digest(Path(file)) == before for file, before in digests.items())


def check(batch: list[Source], clang_tidy: str) -> str:
    """The findings, or nothing. A batch that fails may only have names that clash, so its files
    are then checked one by one."""
    *others, last = batch
    read = [SETTINGS, *(source.file for source in batch)]
    digests = {str(file): digest(file) for file in read}
    unit = last.record.with_suffix(".cpp") if others else last.file
    if others:
        unit.write_text("".join(f'#include "{source.file}"\n' for source in batch))
    flags = [*shlex.split(last.flags)[1:], "-H", "-Wno-unknown-warning-option"]
    command = [clang_tidy, "--quiet", f"--config-file={SETTINGS}", str(unit), "--", *flags]
    done = subprocess.run(
        command, cwd=last.directory, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0 and others:
        return "".join(check([source], clang_tidy) for source in batch)
    if done.returncode != 0:
        said = done.stdout or HEADER_LINE.sub("", done.stderr)
        return said or f"{last.file}: clang-tidy ended with status {done.returncode}\n"
    headers = [last.directory / name for name in HEADER_LINE.findall(done.stderr)]
    for source in batch:
        source.record.write_text(json.dumps(digests | {str(h): digest(h) for h in headers}))
    return ""


def batches(changed: list[Source]) -> list[list[Source]]:
    """Most of a file's time goes to the standard headers, so files with the same flags, and with no
    defined name in common, are read as one."""
    found: list[tuple[list[Source], set[str]]] = []
    for source in changed:
        names = set(DEFINED_NAME.findall(source.file.read_text()))
        for batch, taken in found:
            if len(batch) < BATCH and batch[0].flags == source.flags and not names & taken:
                batch.append(source)
                taken |= names
                break
        else:
            found.append(([source], names))
    return [batch for batch, _ in found]


def sources(clang_tidy: str, build: Path, wanted: list[Path]) -> list[Source]:
    version = subprocess.check_output([clang_tidy, "--version"], text=True)
    records = build / "tidy"
    records.mkdir(exist_ok=True)
    found: dict[Path, Source] = {}
    entries = json.loads((build / "compile_commands.json").read_text())
    for entry in entries:
        entry["command"] = PRECOMPILED.sub("", entry["command"])
        file = Path(entry["file"]).resolve()
        if not file.is_relative_to(build) and any(map(file.is_relative_to, wanted)):
            key = hashlib.sha256((version + entry["command"]).encode()).hexdigest()
            flags = entry["command"].partition(" -o ")[0]
            found[file] = Source(file, Path(entry["directory"]), flags, records / key)
    return list(found.values())


def main(clang_tidy: str, build_folder: str, *paths: str) -> int:
    build = Path(build_folder).resolve()
    everything = sources(clang_tidy, build, [Path(path).resolve() for path in paths or ["."]])
    if not everything:
        sys.exit("clang-tidy: the build compiles none of these files")
    changed = [source for source in everything if not source.passed_before()]
    print(f"clang-tidy: {len(changed)} of {len(everything)} files to check", flush=True)
    failures = 0
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        runs = [pool.submit(check, batch, clang_tidy) for batch in batches(changed)]
        for run in as_completed(runs):
            print(run.result(), end="", flush=True)
            failures += bool(run.result())
    finally:
        pool.shutdown(cancel_futures=True)  # After an interrupt, start nothing more.
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
