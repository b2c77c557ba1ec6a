"""What `Session.run` adds to the C++ time, for PyTorch tensors on the session's device.

The model is one subtraction of six elements, so nearly all of a call is overhead. The C++ time is
that of `execute_async_v3` on the same engine, with every address set beforehand.
"""

import argparse
import time
from collections.abc import Callable
from os import environ

import torch

import tensorkiln as trt


def microseconds(call: Callable[[], object]) -> float:
    """The host's time for a call, in the quickest of many short rounds."""
    rounds = []
    for _ in range(300):
        start = time.perf_counter()
        for _ in range(20):
            call()
        rounds.append((time.perf_counter() - start) / 20 * 1e6)
    return min(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    device = environ["KILN_DEVICE"] = parser.parse_args().device

    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    left, right = (network.add_input(name, trt.float32, (2, 3)) for name in ("left", "right"))
    network.mark_output(
        network.add_elementwise(left, right, trt.ElementWiseOperation.SUB).get_output(0)
    )
    engine = builder.build_engine_with_config(network, builder.create_builder_config())

    tensors = {name: torch.ones(2, 3, device=device) for name in engine}
    context = engine.create_execution_context()
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    if not context.execute_async_v3(0):
        raise SystemExit("the engine does not run")
    session = trt.Session(bytes(engine.serialize()))
    inputs = {name: tensors[name] for name in ("left", "right")}

    bare = microseconds(lambda: context.execute_async_v3(0))
    whole = microseconds(lambda: session.run(inputs))
    print(f"{session.device_name}: Session.run {whole:.1f} us, enqueue {bare:.1f} us")
    print(f"added: {whole - bare:.1f} us")


if __name__ == "__main__":
    main()
