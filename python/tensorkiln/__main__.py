"""The `kiln` command, which the wheel holds beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = str(Path(__file__).parent / "bin" / "kiln")
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:  # By Python, and a program would inherit that.
        signal.signal(ignored, signal.SIG_DFL)
    os.environ.setdefault("KILN_PYTHON", sys.executable)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
