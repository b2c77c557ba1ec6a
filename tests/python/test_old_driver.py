"""A driver that is too old still gives a program device memory, so it is not the same as none."""

import os
import subprocess
import sys

from small_models import DIGITS

DRIVER = """
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 12020, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
}
"""
PROGRAM = """
import sys
import tensorkiln as trt

plan = trt.build(sys.argv[1])
runtime = trt.Runtime(trt.Logger())
validity, diagnostics = runtime.get_engine_validity(plan)
assert validity == trt.EngineValidity.INVALID
assert diagnostics == int(trt.EngineInvalidityDiagnostics.OLD_CUDA_DRIVER)
assert runtime.deserialize_cuda_engine(plan) is None
assert not trt.Session(plan).on_gpu  # Its tensors are on the host, so it may fall back.
"""


def test_tensorrts_api_does_not_fall_back_to_the_cpu(package_for_children, tmp_path):
    compile_driver = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_driver, input=DRIVER, text=True, check=True)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "KILN_DEVICE": "auto"}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, DIGITS], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "driver is for CUDA 12.2" in done.stdout and "KILN_DEVICE=cpu" in done.stdout
