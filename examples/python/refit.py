"""Builds y = x * gain from layers, and changes the gain without building again."""

import numpy as np

import tensorkiln as trt

logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network()
x = network.add_input("x", trt.float32, (3,))
gain = np.array([1, 2, 3], np.float32)
constant = network.add_constant((3,), gain).get_output(0)
network.set_weights_name(gain, "gain")
y = network.add_elementwise(x, constant, trt.ElementWiseOperation.PROD).get_output(0)
y.name = "y"
network.mark_output(y)

config = builder.create_builder_config()
config.set_flag(trt.BuilderFlag.REFIT)
engine = builder.build_engine_with_config(network, config)


def show() -> None:
    print(trt.Session(bytes(engine.serialize())).run({"x": np.full(3, 10, np.float32)})["y"])


show()
refitter = trt.Refitter(engine, logger)
refitter.set_named_weights("gain", np.array([4, 5, 6], np.float32))
if not refitter.refit_cuda_engine():
    raise SystemExit(f"still missing: {refitter.get_missing_weights()}")
show()
