"""Torch-TensorRT's converters build ResNet-50 under `kiln exec`, and the engine is checked."""

import os
import subprocess
import sys
from pathlib import Path

KILN = Path(__file__).resolve().parents[2] / "build/bin/kiln"
PACKAGES = "torch-tensorrt==2.11.0", "dllist", "psutil"

PROGRAM = """
import torch, torchvision

# It asks these of PyTorch even to build. Its own runtime takes only tensors on a GPU.
torch.cuda.get_device_capability = lambda device=None: (9, 0)
torch.cuda.current_device = lambda: 0
torch.cuda.mem_get_info = lambda device=None: (1 << 30, 1 << 30)

import tensorkiln, torch_tensorrt

torch.manual_seed(0)
torch.set_grad_enabled(False)
model, x = torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224)
engine = torch_tensorrt.dynamo.convert_exported_program_to_serialized_trt_engine(
    torch.export.export(model, (x,)), inputs=[x], timing_cache_path="./timing.cache"
)
(actual,), expected = tensorkiln.Session(engine).run({"x": x}).values(), model(x)
error = float((actual - expected).abs().max() / expected.abs().max())
assert error < 1e-4, error
print(f"ResNet-50 from Torch-TensorRT differs from PyTorch's by {error:.1e}")
"""


def check(work: Path) -> None:
    packages = work / "packages"
    if not packages.exists():  # Without its dependencies, which are NVIDIA's TensorRT.
        install = "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps", "--target"
        subprocess.run([sys.executable, *install, packages, *PACKAGES], check=True)
    environment = {**os.environ, "PYTHONPATH": str(packages)}
    command = [KILN, "exec", sys.executable, "-c", PROGRAM]
    subprocess.run(list(map(str, command)), cwd=work, env=environment, check=True)
