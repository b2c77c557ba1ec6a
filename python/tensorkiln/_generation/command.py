"""`kiln generate`."""

import argparse
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tensorkiln import Error, Generator, Sampling


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"kiln: error: {message}\nSee `kiln generate --help`.\n")


def threads(text: str) -> int:
    if not 1 <= int(text) <= 4096:
        raise ValueError
    return int(text)


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    parser = Parser(
        prog="kiln generate",
        description="Generate text with a language model",
        epilog="The model's folder gives the defaults of --temperature, --top-k and --top-p.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="A GenAI or Optimum folder, or an ONNX file in one")
    add("--prompt", required=True, metavar="TEXT", help="The user's message, or a text to continue")
    add("--raw", action="store_true", help="Continue the text, without the chat template")
    add("--max-tokens", type=int, metavar="N", help="By default, until the reply or context ends")
    add("--temperature", type=float, metavar="X", help="0 takes the likeliest token")
    add("--top-k", type=int, metavar="N", help="Draw from the N likeliest tokens; 0 is all")
    add("--top-p", type=float, metavar="X", help="Draw from the likeliest that add up to X")
    add("--seed", type=int, metavar="N", help="By default a new one each time")
    add("--device", metavar="auto|cuda[:N]|cpu", help="By default $KILN_DEVICE, or else auto")
    add("--threads", type=threads, metavar="N", help="CPU threads; by default one a core")
    add("--fp16", action="store_true", help="Compute in float16 where that is safe")
    add("--bf16", action="store_true", help="Compute in bfloat16 where that is safe")
    add("--int4", action="store_true", help="Store the weights of matrix products in 4 bits")
    add("--no-tf32", dest="tf32", action="store_false", help="Keep float32 products in float32")
    add("--cache-dir", dest="cache_folder", metavar="DIR", help="Where compiled kernels are kept")
    return vars(parser.parse_args(arguments))


def say(severity: str, message: str) -> None:
    if severity in ("error", "warning"):
        print(f"kiln: {severity}: {message}", file=sys.stderr, flush=True)


def run(model: str, prompt: str, raw: bool, **options: Any) -> None:
    sampling = {name: options.pop(name) for name in Sampling.__annotations__}
    for piece in Generator(model, log=say, **options).stream(prompt, raw=raw, **sampling):
        sys.stdout.buffer.write(piece.encode())  # Whatever the locale, a model can write anything.
        sys.stdout.buffer.flush()
    if sys.stdout.isatty():
        print()


def main(arguments: Sequence[str]) -> int:
    settings = parse(arguments)
    for ending in signal.SIGINT, signal.SIGPIPE:  # There is nothing to clean up.
        signal.signal(ending, signal.SIG_DFL)
    try:
        run(**settings)
    except (Error, OSError) as error:
        say("error", str(error))
        return 1
    return 0
