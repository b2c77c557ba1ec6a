"""Runs other people's programs, unedited, on Tensorkiln's CPU device.

They come from package registries. Each module here has a function `check(work)` for one kind of
client, which raises if one fails.
"""

import argparse
import importlib
import os
import pkgutil
import sys
import traceback
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
KINDS = [module.name for module in pkgutil.iter_modules([str(FOLDER)]) if module.name[0] != "_"]


def passes(kind: str, work: Path) -> bool:
    print(f"== {kind}", flush=True)
    work.mkdir(parents=True, exist_ok=True)
    try:
        importlib.import_module(f"tools.clients.{kind}").check(work)
    except Exception:
        traceback.print_exc()
        return False
    return True


def main() -> str | int:
    parser = argparse.ArgumentParser(prog="./dev clients", description=__doc__)
    add = parser.add_argument
    add("kinds", nargs="*", metavar="KIND", help=f"by default all: {', '.join(KINDS)}")
    add(
        "--work", type=Path, default=FOLDER.parents[1] / "build/clients", help="where they are kept"
    )
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        if kind not in KINDS:
            parser.error(f"'{kind}' is none of {', '.join(KINDS)}")

    os.environ["KILN_DEVICE"] = "cpu"
    work = arguments.work.resolve()
    failed = [kind for kind in arguments.kinds or KINDS if not passes(kind, work / kind)]
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
