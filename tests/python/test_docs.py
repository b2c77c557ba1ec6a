"""The tutorial works as it is written, the reference is current, and links lead somewhere."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest
from conftest import ROOT

from bench.serving import server
from tools import reference

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_tutorial(kiln, package_for_children, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/tutorial.md").read_text()
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(code)

    printed, address = "", ""
    with ExitStack() as servers:
        for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
            program, *arguments = shlex.split(line.replace("127.0.0.1:8000", address))
            if arguments[0] == "serve":  # On a free port.
                arguments = [word.replace("8000", "0") for word in arguments[1:-1]]
                address = servers.enter_context(server(kiln.path, *arguments))
                continue
            program = {"kiln": kiln.path, "python": sys.executable}[program]
            printed += subprocess.check_output([program, *arguments], text=True, timeout=600)
    assert "PyTorch agrees" in printed and "The server agrees" in printed


def test_the_reference_is_current():
    is_current = reference.PAGE.read_text() == reference.page()
    assert is_current, "run `python tools/reference.py`"


def test_the_reference_has_every_exported_function():
    page = reference.page()
    for header in (ROOT / "include/kiln").glob("*.h"):
        for name in re.findall(r"^KILN_API [^(]*?(\w+)\(", header.read_text(), re.MULTILINE):
            assert f" {name}(" in page, f"{name} of {header.name}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
