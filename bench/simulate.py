"""Prints the error that a quantized model has by its own definition, as ONNX Runtime computes it.

python -m bench.simulate MODEL CASE
"""

import sys
from pathlib import Path

from bench.accuracy import relative_error
from bench.case import Case
from bench.quantize import run_as_written

if __name__ == "__main__":
    model, case = Path(sys.argv[1]), Case(Path(sys.argv[2]))
    print(relative_error(run_as_written(model, case.inputs()), case.references()))
