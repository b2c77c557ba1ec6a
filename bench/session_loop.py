"""The time for each token in a loop of one's own over `Session`, with PyTorch tensors.

The cache grows at every step, so no shape comes twice.
The last step's logits are checked against float32 PyTorch, given the same tokens at once.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch

import tensorkiln
from bench.accuracy import is_accurate, relative_error
from bench.architectures import create
from bench.export import export
from bench.model import FULL, SMALL, Model
from bench.start import wait_until_idle


def generate(
    session: tensorkiln.Session, model: Model, feed: dict[str, torch.Tensor], tokens: torch.Tensor
) -> torch.Tensor:
    """Takes one column of `tokens` at a time. Gives the last logits, on the host."""
    for column in tokens.split(1, dim=1):
        outputs = session.run(feed | {"input_ids": column.contiguous()})
        feed = {name.replace("present", "past"): outputs[name] for name in model.outputs[1:]}
    return outputs["logits"].cpu()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.session_loop", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", choices=["gpt2_decode", "llama_decode"], default="gpt2_decode")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--small", action="store_true", help="a miniature model, to try the procedure out")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    model = create(arguments.model, SMALL if arguments.small else FULL)
    with tempfile.TemporaryDirectory() as folder:
        export(model, "dynamo", Path(folder, "model.onnx"))
        session = tensorkiln.Session(Path(folder, "model.onnx"), fp16=True, device=arguments.device)

    accurate = True
    for batch in (1, 8):
        _, *caches = model.inputs(batch).items()
        start = caches[0][1].shape[2] // 2
        past = {name: cache[:, :, :start].contiguous() for name, cache in caches}
        tokens = torch.randint(100, (batch, start))
        feed = {name: cache.to(arguments.device) for name, cache in past.items()}
        generate(session, model, feed, tokens[:, :4].to(arguments.device))
        wait_until_idle()

        began = time.perf_counter()
        logits = generate(session, model, feed, tokens.to(arguments.device))
        each = (time.perf_counter() - began) / start * 1e3
        expected = model.module(tokens, *past.values())[0][:, -1:]
        error = relative_error([logits.numpy()], [expected.numpy()])
        accurate = accurate and is_accurate(error, None)
        print(f"batch {batch}, {start} to {2 * start} cached: {each:.3f} ms, error {error:.1e}")
    return 0 if accurate else 1


if __name__ == "__main__":
    sys.exit(main())
