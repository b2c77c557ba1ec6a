"""Finds types that two files define under one name. The linker merges their inline members without
a word, and the program then fails at some optimization levels only.

python tools/check_type_names.py
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# clang-format puts these at the start of a line only at namespace scope.
OPENING = re.compile(r"namespace ([\w:]*) ?\{$")
CLOSING = re.compile(r"\}  // namespace")
DEFINITION = re.compile(r"(?:struct|class|enum class) (?:KILN_API )?(\w+)(?: final)? (?:: |\{)")


def defined_types(source: str) -> Iterator[str]:
    """With their namespaces, and without those in an unnamed one."""
    namespaces: list[str] = []
    for line in source.splitlines():
        if opening := OPENING.match(line):
            namespaces.append(opening[1])
        elif CLOSING.match(line) and namespaces:
            namespaces.pop()
        elif (definition := DEFINITION.match(line)) and all(namespaces):
            yield "::".join([*namespaces, definition[1]])


def clashes(root: Path) -> list[str]:
    files = defaultdict(list)
    for file in sorted(root.glob("src/**/*")):
        if file.suffix in (".h", ".cpp"):
            for name in set(defined_types(file.read_text())):
                files[name].append(str(file.relative_to(root)))
    return [f"{name} is defined in {' and '.join(at)}" for name, at in files.items() if at[1:]]


if __name__ == "__main__":
    sys.exit("\n".join(clashes(Path(__file__).resolve().parents[1])) or None)
