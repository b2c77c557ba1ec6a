"""Writes docs/reference.md from the comments of include/kiln/*.h and the Python package."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/reference.md"
PACKAGE = ROOT / "python/tensorkiln"

INTRODUCTION = """# Reference

Every public name of `kiln/*.h` and of the Python package. `python tools/reference.py` writes this
page from their source. [C++](cpp-api.md) and [Python](python.md) explain them, and
[Compatibility](compatibility.md) covers TensorRT's API."""

# By the name under which they are imported, the files that define them and which names. With no
# names listed, all that do not start with an underscore.
MODULES: dict[str, dict[str, list[str]]] = {
    "tensorkiln": {
        "_session.py": ["Session", "TensorInfo", "build"],
        "_generation/generator.py": ["Generator", "Sampling"],
        "_options.py": ["Options"],
        "_error.py": ["Error"],
    },
    "tensorkiln.analysis": {"analysis.py": []},
    "tensorkiln.backend": {"backend.py": []},
    "tensorkiln.batch": {"batch.py": ["infer"]},
    "tensorkiln.cluster": {"cluster.py": ["connect"]},
    "tensorkiln.ort": {"ort.py": []},
    "tensorkiln.serve": {"serve/deployment.py": ["application"]},
}
# What the package takes from its extension module.
NATIVE = "../bindings/session.cpp", ["version", "load_plugins"]


@dataclass
class Entry:
    declaration: str
    meaning: str = ""
    members: list["Entry"] = field(default_factory=list)


def one_line(text: str) -> str:
    return " ".join(text.split())


def without_body(code: str) -> str:
    """A C++ declaration without its initializer list, its body and its attributes."""
    code = one_line(re.sub(r"KILN_API|\[\[.*?\]\]", "", code))
    if not code.startswith("enum"):
        code = re.sub(r"(\)(?: const)?(?: &+|&+)?(?: noexcept)?) (: |\{).*", r"\1", code)
    return code.removesuffix(";").removesuffix(",")


def cpp_entries(lines: Iterator[str], is_enum: bool = False) -> list[Entry]:
    """Up to the end of the scope. It relies on the layout that clang-format gives."""
    entries, code, meaning, is_public = [], "", "", True
    for line in lines:
        text, slashes, comment = (part.strip() for part in line.partition("//"))
        if slashes and comment.startswith("/"):
            meaning += " " + comment.lstrip("/<")
        if not code and text.startswith("}"):
            break
        if text in ("public:", "protected:", "private:"):
            is_public = text == "public:"
            continue
        code = f"{code} {text}".strip()
        members = []
        if re.fullmatch(r"(template <.*> )?(class|struct|enum) [^(]*\{", code):
            members = cpp_entries(lines, code.startswith("enum"))
            code = code.removesuffix("{")
        elif any(code.count(a) != code.count(b) for a, b in ("()", "{}")) or not code.endswith(
            (";", "}", ",") if is_enum else (";", "}")
        ):
            continue
        if is_public and not re.fullmatch(r"(struct|class) \w+;", code):
            entries.append(Entry(without_body(code), one_line(meaning), members))
        code = meaning = ""
    return entries


def header_section(header: Path) -> Iterator[str]:
    start, _, body = header.read_text().partition("\nnamespace kiln {\n")
    yield f"### `kiln/{header.name}`"
    if summary := re.search(r"\n\n((?:// \S.*\n)+)", start):
        yield one_line(summary[1].replace("//", ""))
    yield from tables(cpp_entries(iter(body.splitlines())))


def is_property(function: ast.FunctionDef) -> bool:
    is_one = any(ast.unparse(each).endswith("property") for each in function.decorator_list)
    return is_one and not function.name.startswith("_")


def python_entries(body: list[ast.stmt], lines: list[str], is_class: bool) -> Iterator[Entry]:
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            members = list(python_entries(node.body, lines, True))
            yield Entry(f"class {node.name}", one_line(ast.get_docstring(node) or ""), members)
        elif isinstance(node, ast.FunctionDef) and is_property(node):
            yield Entry(node.name, one_line(ast.get_docstring(node) or ""))
        elif isinstance(node, ast.FunctionDef):
            is_overload = "overload" in map(ast.unparse, node.decorator_list)
            if not is_overload and (node.name == "__init__" or not node.name.startswith("_")):
                arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
                result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
                meaning = one_line(ast.get_docstring(node) or "")
                yield Entry(f"{node.name}({arguments}){result.removesuffix(' -> None')}", meaning)
            if node.name == "__init__":
                yield from attributes(node, lines)
        elif is_class and isinstance(node, ast.AnnAssign):
            yield Entry(ast.unparse(node), comment_on(node, lines))


def attributes(constructor: ast.FunctionDef, lines: list[str]) -> Iterator[Entry]:
    for node in constructor.body:
        if name := re.match(r"self\.([a-z]\w*)(: [^=]+)? = ", ast.unparse(node)):
            yield Entry(name[1], comment_on(node, lines))


def comment_on(node: ast.stmt, lines: list[str]) -> str:
    return lines[node.lineno - 1].partition("  # ")[2]


def native_entries() -> Iterator[Entry]:
    file, names = NATIVE
    source = (PACKAGE / file).read_text()
    for name in names:
        found = re.search(rf'module\.def\(\s*"{name}",(.*?)"([^"]*)"\);', source, re.DOTALL)
        assert found, name
        arguments = ", ".join(re.findall(r'"(\w+)"_a', found[1]))
        yield Entry(f"{name}({arguments})", found[2])


def module_section(module: str) -> Iterator[str]:
    entries = list(native_entries()) if module == "tensorkiln" else []
    for file, names in MODULES[module].items():
        source = (PACKAGE / file).read_text()
        body = [n for n in ast.parse(source).body if not names or getattr(n, "name", "") in names]
        entries += python_entries(body, source.splitlines(), False)
    yield f"### `{module}`"
    yield from tables(entries)


def row(entry: Entry) -> tuple[str, str]:
    inner = ", ".join(member.declaration for member in entry.members)
    notes = [f"`{each.declaration}`: {each.meaning}" for each in entry.members if each.meaning]
    declaration = f"{entry.declaration} {{ {inner} }}" if inner else entry.declaration
    return f"`{declaration}`", " ".join([entry.meaning, *notes]).strip()


def table(title: str, entries: list[Entry]) -> str:
    """Neighbours whose names say it all share a row."""
    rows = [(title, "Meaning"), ("---", "---")]
    for declaration, meaning in map(row, entries):
        if not meaning and not rows[-1][1]:
            declaration = f"{rows.pop()[0]}<br>{declaration}"
        rows.append((declaration, meaning))
    return "\n".join("| {} | {} |".format(*(c.replace("|", "\\|") for c in r)) for r in rows)


def tables(entries: list[Entry]) -> Iterator[str]:
    """One for what stands alone, and one for each type that has members."""
    if single := [entry for entry in entries if not entry.members]:
        yield table("Name", single)
    for entry in entries:
        if entry.members:
            yield f"**`{entry.declaration}`** {entry.meaning}".strip()
            yield table("Member", entry.members)


def page() -> str:
    parts = [INTRODUCTION, "## C++"]
    headers = sorted((ROOT / "include/kiln").glob("*.h"), key=lambda h: (h.stem != "kiln", h))
    for header in headers:
        parts += header_section(header)
    parts.append("## Python")
    for module in MODULES:
        parts += module_section(module)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
