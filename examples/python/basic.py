"""Reads a handwritten digit, on a GPU if there is one."""

from pathlib import Path

import numpy as np

import tensorkiln

digits = Path(__file__).parents[1] / "digits"
session = tensorkiln.Session(digits / "model.onnx")
outputs = session.run({"image": np.load(digits / "seven.npy")})
print(f"It is a {outputs['digit'][0]}, with probability {outputs['probabilities'].max():.2f}")
