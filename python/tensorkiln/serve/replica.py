"""The deployment that has the replicas."""

from collections.abc import Sequence

import ray
from ray.serve._private import replica as ray_replica

from tensorkiln import Error
from tensorkiln._replica import Answers, Replica
from tensorkiln._rows import Arrays
from tensorkiln._shipment import Shipment


def keep_to_loopback() -> None:
    """For a deployment's constructor. After it, Ray Serve opens a gRPC port on every interface,
    with no setting against that, even on a node whose own ports are all on loopback."""
    if ray.util.get_node_ip_address() == "127.0.0.1":
        add_port = ray_replica.add_port_to_grpc_server
        ray_replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


class Engine:
    def __init__(self, shipment: Shipment, max_run_seconds: float) -> None:
        keep_to_loopback()
        self._replica = Replica(shipment.open(), max_run_seconds)
        self._device_error: Error | None = None

    async def answer(self, requests: Sequence[Arrays]) -> Answers:
        answers = await self._replica.answer(requests)
        for result in answers.results:
            if isinstance(result, Error) and result.code == "device":
                self._device_error = result
        return answers

    def check_health(self) -> None:
        """CUDA's errors stay with a process, so Ray Serve is told to replace this one."""
        if self._device_error:
            raise self._device_error
