"""Checks models through `torch.compile(backend="tensorkiln")`, and times them beside `Session`.

Both take the same float32 module and tensors, and on a GPU compute in FP16.
"""

import sys
from collections.abc import Iterator
from typing import Any

from bench import beside_session
from bench.beside_session import Run

WORKLOADS = ["resnet50:32", "bert:32", "gpt2_prefill:1"]


def sides(module: Any, inputs: list[Any], options: Any) -> Iterator[Run]:
    import torch

    import tensorkiln

    module.to(options["device"])
    inputs = [tensor.to(options["device"]) for tensor in inputs]
    compiled = torch.compile(module, backend="tensorkiln", options=options)
    yield lambda: compiled(*inputs)

    session = tensorkiln.Session(module, inputs, **options)
    feed = {info.name: tensor for info, tensor in zip(session.inputs, inputs, strict=True)}
    session.tune(feed)
    yield lambda: session.run(feed).values()


if __name__ == "__main__":
    sys.exit(beside_session.main("Backend", sides, WORKLOADS, __doc__))
