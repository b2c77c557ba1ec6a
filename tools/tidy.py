"""Runs clang-tidy on each source of a configured build that has changed since it last passed.

python tools/tidy.py CLANG_TIDY BUILD_FOLDER [FILE_OR_FOLDER ...]
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

HEADER_LINE = re.compile(r"^\.+ (.+)\n", re.MULTILINE)  # As -H prints each included file.
PRECOMPILED = re.compile(r" -Winvalid-pch| -include \S*cmake_pch\.hxx")  # Clang cannot read GCC's.


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else "absent"


@dataclass(frozen=True)
class Source:
    file: Path
    directory: Path
    # Named for the tool's version and the compile command. After a clean run it holds the digest
    # of every file that was read.
    record: Path

    def passed_before(self) -> bool:
        try:
            digests = json.loads(self.record.read_text())
        except (OSError, ValueError):
            return False
        return all(digest(Path(file)) == before for file, before in digests.items())

    def check(self, clang_tidy: str, build: Path) -> str:
        """The findings, or nothing."""
        read = [self.file, *(folder / ".clang-tidy" for folder in self.file.parents)]
        digests = {str(file): digest(file) for file in read}
        extra = ["--extra-arg=-H", "--extra-arg=-Wno-unknown-warning-option"]
        command = [clang_tidy, "--quiet", f"-p={build}/tidy", *extra, str(self.file)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            said = done.stdout or HEADER_LINE.sub("", done.stderr)
            return said or f"{self.file}: clang-tidy ended with status {done.returncode}\n"
        headers = [self.directory / name for name in HEADER_LINE.findall(done.stderr)]
        self.record.write_text(json.dumps(digests | {str(file): digest(file) for file in headers}))
        return ""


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
            found[file] = Source(file, Path(entry["directory"]), records / key)
    (records / "compile_commands.json").write_text(json.dumps(entries))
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
        for check in as_completed(pool.submit(s.check, clang_tidy, build) for s in changed):
            print(check.result(), end="", flush=True)
            failures += bool(check.result())
    finally:
        pool.shutdown(cancel_futures=True)  # After an interrupt, start nothing more.
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
