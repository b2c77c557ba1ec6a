"""What /metrics reports, in Prometheus's format."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.requests = Counter(
            "kiln_requests",
            "Inference requests, by HTTP status",
            ["status"],
            registry=self.registry,
        )
        self.latency = Histogram(
            "kiln_request_seconds",
            "From a request's arrival to its result",
            buckets=SECONDS,
            registry=self.registry,
        )
        self.batch = Histogram(
            "kiln_batch_requests",
            "Requests that one run of the engine served",
            buckets=[2**power for power in range(9)],
            registry=self.registry,
        )
        self.pending = Gauge(
            "kiln_pending_requests",
            "Requests accepted and not yet answered",
            registry=self.registry,
        )
        self.replicas = Gauge(
            "kiln_ready_replicas", "Engines that can take a batch", registry=self.registry
        )
