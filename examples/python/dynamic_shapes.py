"""Builds one engine for batches of 1 to 8, and runs it through TensorRT's API."""

from pathlib import Path

import numpy as np
import torch

import tensorkiln as trt

digits = Path(__file__).parents[1] / "digits"
logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network()
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(digits / "model.onnx"):
    raise SystemExit(str(parser.get_error(0)))

profile = builder.create_optimization_profile()
profile.set_shape("image", min=(1, 1, 8, 8), opt=(4, 1, 8, 8), max=(8, 1, 8, 8))
config = builder.create_builder_config()
config.add_optimization_profile(profile)
engine = trt.Runtime(logger).deserialize_cuda_engine(
    builder.build_serialized_network(network, config)
)
context = engine.create_execution_context()

device = "cuda" if torch.cuda.is_available() else "cpu"
for batch in 1, 3:
    images = torch.tensor(np.load(digits / "seven.npy"), device=device).repeat(batch, 1, 1, 1)
    context.set_input_shape("image", images.shape)
    digit = torch.empty(tuple(context.get_tensor_shape("digit")), dtype=torch.int64, device=device)
    probabilities = torch.empty(tuple(context.get_tensor_shape("probabilities")), device=device)
    if not context.execute_v2([tensor.data_ptr() for tensor in (images, digit, probabilities)]):
        raise SystemExit("the run failed")
    print(digit.tolist())
