"""A model as a Ray Serve application: one front, and replicas of its engine."""

from typing import Any, Unpack

import ray
from ray import serve

from tensorkiln import Error, Options, _shipment, cluster
from tensorkiln._session import Model
from tensorkiln.serve.front import Front, Service
from tensorkiln.serve.protocol import DATATYPES
from tensorkiln.serve.replica import Engine

# How many requests Ray lets through beyond those that are pending: health checks, and those that
# are about to be refused. Past as many again, its proxy answers 503 itself.
SPARE_REQUESTS = 256


def application(
    model: Model,
    name: str,
    *,
    address: str | None = None,
    replicas: int = 1,
    gpus: float | None = None,
    max_batch: int = 32,
    max_delay_ms: float = 2,
    max_pending: int = 256,
    max_request_bytes: int = 64 << 20,
    max_run_seconds: float = 120,
    **options: Unpack[Options],
) -> Any:
    """For `ray.serve.run`. The keywords are the options of `kiln serve`, then a session's.

    Replicas read the engine from this process's object store, so it must outlive them.
    """
    if not name or "/" in name:
        raise Error(f"the model's name is part of a URL, so it cannot be {name!r}")
    for key, value, least in (
        ("replicas", replicas, 1),
        ("max_batch", max_batch, 1),
        ("max_delay_ms", max_delay_ms, 0),
        ("max_pending", max_pending, 1),
        ("max_request_bytes", max_request_bytes, 1),
        ("max_run_seconds", max_run_seconds, 0.001),
    ):
        if not least <= value < 2**62:
            raise Error(f"{key} is {value}, but must be a number from {least} up")
    engine = _shipment.read_engine(model, options)
    cluster.connect(address)
    options, gpus = cluster.place(options, gpus, replicas)
    cpus = _cpus_for_each(replicas, options.get("threads"))
    options["threads"] = options.get("threads") or max(int(cpus), 1)
    shipment = _shipment.prepare(engine, options, gpus, None, sorted({1, max_batch}))

    for tensor in shipment.inputs + shipment.outputs:
        if tensor.dtype.name not in DATATYPES:
            raise Error(
                f"{tensor.name!r} is {tensor.dtype}, a type that the protocol lacks", "unsupported"
            )
    reason = shipment.why_not_joined
    if not reason and shipment.inputs[0].shape[0] >= 0:
        reason = f"the first dimension of {shipment.inputs[0].name!r} is fixed"
    if reason and max_batch > 1:
        _shipment.warn(options, f"requests are not batched, since {reason}")
        max_batch = 1

    quiet = {"enable_access_log": False, "log_level": "WARNING"}
    engines = serve.deployment(Engine).options(
        num_replicas=replicas,
        max_ongoing_requests=1,
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        logging_config=quiet,
    )
    front = serve.deployment(serve.ingress()(Front)).options(
        max_ongoing_requests=max(max_pending, max_batch * replicas) + SPARE_REQUESTS,
        max_queued_requests=SPARE_REQUESTS,
        ray_actor_options={"num_cpus": 0},
        logging_config=quiet,
    )
    service = Service(
        name=name,
        inputs=shipment.inputs,
        outputs=shipment.outputs,
        replicas=replicas,
        max_batch=max_batch,
        max_delay_ms=max_delay_ms,
        max_pending=max_pending,
        max_request_bytes=max_request_bytes,
    )
    return front.bind(service, engines.bind(shipment, max_run_seconds))


def _cpus_for_each(replicas: int, threads: int | None) -> float:
    """The most, up to `threads`, with which all the replicas fit on the nodes as they are now."""
    free = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    for cpus in range(min(threads or 1 << 16, int(max(free))), 0, -1):
        if sum(count // cpus for count in free) >= replicas:
            return cpus
    return 0
