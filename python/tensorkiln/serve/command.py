"""`kiln serve`."""

import argparse
import inspect
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ray import serve
from ray.serve.context import _get_global_client
from ray.serve.exceptions import RayServeException

from tensorkiln import Error, cluster
from tensorkiln.serve import application


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"kiln: error: {message}\nSee `kiln serve --help`.\n")


def shape_range(text: str) -> tuple[str, list[list[int]]]:
    name, _, given = text.rpartition("=")
    shapes = [shape.lower().replace(",", "x").split("x") for shape in given.split(":")]
    if not name or len(shapes) not in (1, 3) or not all(n.isdecimal() for s in shapes for n in s):
        raise argparse.ArgumentTypeError(f"write {text!r} like x=1x3:8x3:32x3, or like x=1x3")
    return name, [[int(size) for size in shape] for shape in shapes] * (3 // len(shapes))


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    parser = Parser(prog="kiln serve", description="Serve a model over the Open Inference Protocol")
    add = parser.add_argument
    add("model", metavar="MODEL", help="An ONNX file or an engine")
    add("--name", help="The model's name in URLs; by default the file's, without its suffix")
    add("--host", default="127.0.0.1", help="The address to listen on; by default %(default)s")
    add("--port", type=int, default=8000, help="By default %(default)s; 0 takes a free one")
    add("--address", help="A Ray cluster to join; by default $RAY_ADDRESS, or else a private one")
    defaults = inspect.signature(application).parameters
    for name, kind, text in (
        ("replicas", int, "Engines, each in a process of its own"),
        ("max_batch", int, "Rows that are joined in one run; 1 turns batching off"),
        ("max_delay_ms", float, "How long a request waits for others to join it"),
        ("max_pending", int, "Requests beyond this many at once get a 503"),
        ("max_request_bytes", int, "A larger request gets a 413"),
        ("max_run_seconds", float, "A run that takes longer is ended, and gets a 504"),
    ):
        flag, default = f"--{name.replace('_', '-')}", defaults[name].default
        add(flag, type=kind, default=default, metavar="N", help=f"{text}; by default {default}")
    add(
        "--gpus", type=float, metavar="N", help="A replica's share of a GPU; by default a whole one"
    )
    add("--device", metavar="auto|cuda|cpu", help="By default $KILN_DEVICE, or else auto")
    add("--threads", type=int, metavar="N", help="For each replica; by default its share of cores")
    add("--fp16", action="store_true", help="Compute in float16 where that is safe")
    add("--bf16", action="store_true", help="Compute in bfloat16 where that is safe")
    add("--int4", action="store_true", help="Store the weights of matrix products in 4 bits")
    add(
        "--shape",
        dest="shapes",
        type=shape_range,
        action="append",
        default=[],
        metavar="NAME=MIN:OPT:MAX",
        help="The shapes an input may have",
    )
    add("--no-tf32", dest="tf32", action="store_false", help="Keep float32 products in float32")
    add("--cache-dir", dest="cache_folder", metavar="DIR", help="Where compiled kernels are kept")
    settings = vars(parser.parse_args(arguments))
    settings["shapes"] = dict(settings["shapes"])
    if settings["name"] is None:
        settings["name"] = Path(settings["model"]).stem
    return settings


def free_port(host: str, port: int) -> int:
    """Ray would try a taken port for a minute, and then blame its proxy."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise Error(f"cannot listen on {host}, port {port}: {error}") from None


def say(severity: str, message: str) -> None:
    if severity in ("error", "warning"):
        print(f"kiln: {severity}: {message}", file=sys.stderr, flush=True)


def run(model: str, name: str, host: str, port: int, **settings: Any) -> None:
    if cluster.resolve(settings["address"]) == cluster.PRIVATE:
        port = free_port(host, port)
    elif port == 0:
        raise Error("--port 0 cannot find a free port on another cluster; name one")
    deployments = application(model, name, log=say, **settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Now that Ray has set its own.

    quiet = {"log_level": "WARNING", "enable_access_log": False}
    serve.start("HeadOnly", {"host": host, "port": port}, logging_config=quiet)
    title = f"tensorkiln-{name}"
    if title in serve.status().applications:
        raise Error(f"the cluster already serves a model {name!r}")
    try:
        try:
            serve.run(deployments, name=title)
        except (RayServeException, RuntimeError) as error:
            raise Error(f"Ray Serve did not start the model: {error}") from None
        print(f"Serving {name!r} at {_get_global_client().root_url}", flush=True)
        while True:
            signal.pause()
    finally:
        serve.delete(title)  # It waits for the requests that are pending.


def main(arguments: Sequence[str]) -> int:
    settings = parse(arguments)
    try:
        run(**settings)
    except Error as error:
        say("error", str(error))
        return 1
    except KeyboardInterrupt:
        pass
    return 0
