"""Checks models through ONNX Runtime with Tensorkiln's provider, and times them beside `Session`.

Both take the same ONNX file and NumPy arrays, so copies count on both sides. On a GPU they compute
in FP16. Neither is told to tune: each runs until its work in the background has ended.
"""

import sys
from collections.abc import Iterator
from typing import Any

from bench import beside_session
from bench.beside_session import Run

WORKLOADS = ["resnet50:32", "bert:32"]


def settled(run: Run) -> Run:
    from bench.start import wait_until_idle

    for _ in range(3):  # A run starts each step: compiling, timing, and taking up the result.
        for _ in range(10):
            run()
        wait_until_idle()
    return run


def sides(module: Any, inputs: list[Any], options: Any) -> Iterator[Run]:
    import tensorkiln.ort
    from tensorkiln._models import readable

    source: Any
    with readable(module, inputs) as source:
        provider = tensorkiln.ort.session(source, **options)
        provider.disable_fallback()
        feed = {info.name: x.numpy() for info, x in zip(provider.get_inputs(), inputs, strict=True)}
        yield settled(lambda: provider.run(None, feed))
        session = tensorkiln.Session(source, **options)
        yield settled(lambda: session.run(feed).values())


if __name__ == "__main__":
    sys.exit(beside_session.main("Provider", sides, WORKLOADS, __doc__))
