"""Starting or joining a Ray cluster, and sharing out its GPUs."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from unittest import mock

import ray
from ray._private import node, ray_constants

from tensorkiln import Error, Options

PRIVATE = "local"  # Ray's word for a new cluster, in place of an address.


@contextmanager
def private_nodes() -> Iterator[None]:
    """Ray nodes that are started in here listen on loopback only, and contact no other host."""
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, it binds Linux to loopback.
    }
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With the dashboard and usage reports both off, that server still starts, only to ask the
        # clouds' metadata addresses where it is. Ray has no setting that leaves it out.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


def resolve(address: str | None) -> str:
    return address or os.environ.get("RAY_ADDRESS") or PRIVATE


def connect(address: str | None = None) -> AbstractContextManager[object]:
    """Joins the cluster at `address`, or else at $RAY_ADDRESS, or else starts a private one.

    It does nothing if this process is connected already. Otherwise the connection lasts until the
    process ends, or until the end of a `with` statement on the result.
    """
    if ray.is_initialized():
        return nullcontext()
    address = resolve(address)
    is_near = address == PRIVATE or address.startswith(("127.0.0.1:", "localhost:"))
    try:
        with private_nodes() if is_near else nullcontext():
            if address == PRIVATE:
                ray.init(address, include_dashboard=False, logging_level="warning")
            else:
                ray.init(address)
    except Exception as error:  # Ray raises the base class when a node is slow to start.
        what = "start a cluster" if address == PRIVATE else f"join the cluster at {address}"
        raise Error(f"Ray could not {what}: {error}", "io") from error
    connection = ExitStack()
    connection.callback(ray.shutdown)
    return connection


def place(options: Options, gpus: float | None, workers: int) -> tuple[Options, float]:
    """The options with their device settled, and the GPUs that each of the workers reserves.

    A given `gpus` is not checked against the cluster, which may grow to meet it.
    """
    device = options.get("device") or os.environ.get("KILN_DEVICE") or "auto"
    if device not in ("auto", "cpu", "cuda"):
        raise Error(
            f"the device is {device!r}, but on Ray it is auto, cpu or cuda: Ray gives each worker "
            "its GPU, from those that CUDA_VISIBLE_DEVICES lists"
        )
    if gpus is None:
        available = ray.cluster_resources().get("GPU", 0)
        gpus = 1 if device == "cuda" or (device == "auto" and available > 0) else 0
        if gpus * workers > available:
            raise Error(
                f"{workers} worker(s) need a GPU each, but the cluster has {available:g}; choose "
                "fewer, a fraction of a GPU for each, or the device cpu",
                "device",
            )
    elif not 0 <= gpus <= 1:
        raise Error(f"a worker can use from 0 to 1 GPU, not {gpus}")
    if device == "auto":
        device = "cuda" if gpus > 0 else "cpu"
    return {**options, "device": device}, gpus
