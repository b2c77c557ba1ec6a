"""Exports the workloads, checks Tensorkiln's outputs, and times it against compiled PyTorch.

Exports, references and the peer's compiling run side by side. Timing starts when all of them have
finished, and takes one process at a time.
"""

import argparse
import os
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import report, workloads
from bench.configuration import Configuration
from bench.report import PeerTime, Result
from bench.steps import PACKAGE, Peer, StepError, Steps
from bench.workloads import Workload

START = time.monotonic()
CORES = len(os.sched_getaffinity(0))


def say(message: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {message}", file=sys.stderr, flush=True)


def parse_arguments() -> argparse.Namespace:
    build = PACKAGE.parent / "build"
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        help="standard (the default), zoo, float32, held-out, all, quantized, MODEL[:BATCH[:f32]]",
    )
    add(
        "--config",
        action="append",
        metavar="WORD,...",
        help="dynamo or script; fp16, tf32 or fp32; vendor or no-vendor; default or tuned. The "
        "first of each is the default. Repeat the option to measure several configurations",
    )
    add("--no-peer", action="store_true", help="compare with the peer's recorded times")
    add("--warm", action="store_true", help="share a kernel cache, and time no cold starts")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--small", action="store_true", help="miniature models, to try the procedure out")
    add("--kiln", type=Path, default=build / "bin/kiln", metavar="FILE", help="the kiln command")
    add("--work", type=Path, default=build / "bench", metavar="DIR", help="kept between runs")
    add("--json", type=Path, metavar="FILE", help="write all results here")
    add("--profiles", type=Path, metavar="FILE", help="write each layer's time and tactic here")
    add("--record-peer", type=Path, metavar="FILE", help="write a new peer_times.json here")
    add("--runs", type=int, default=100, help="timed runs, after as many that are not (100)")
    add("--jobs", type=int, default=CORES, help="processes that prepare at once (one a core)")
    add("--timeout", type=float, default=120, metavar="S", help="for one timing (120)")
    add("--prepare-timeout", type=float, default=600, metavar="S", help="for one other step (600)")
    arguments = parser.parse_intermixed_args()
    try:
        selected = [w for n in arguments.workloads or ["standard"] for w in workloads.select(n)]
        configurations = [Configuration.parse(text) for text in arguments.config or ["fp16"]]
    except ValueError as error:
        parser.error(str(error))
    # A quantized model is compared with our own time for the float one, and has no peer.
    arguments.with_peer = [] if arguments.no_peer else [w for w in selected if not w.quantization]
    arguments.workloads = list(dict.fromkeys(x for w in selected for x in (w.unquantized, w)))
    arguments.config = list(dict.fromkeys(configurations))
    if min(arguments.runs, arguments.jobs) < 1:
        parser.error("--runs and --jobs must be at least 1")
    if not os.access(arguments.kiln, os.X_OK):
        parser.error(f"{arguments.kiln} is not a program; run ./dev build, or name one with --kiln")
    for file in filter(None, [arguments.json, arguments.profiles, arguments.record_peer]):
        file.parent.mkdir(parents=True, exist_ok=True)
    return arguments


@dataclass(frozen=True)
class Prepared:
    """Finished steps. Asking for the result of one that failed raises its error."""

    builds: dict[tuple[str, str], Future[None]]  # By model and exporter.
    references: dict[Workload, Future[Peer | None]]
    simulations: dict[tuple[Workload, str], Future[float]]  # By quantized workload and exporter.


def is_cold(configuration: Configuration, arguments: argparse.Namespace) -> bool:
    """Cold starts take long, so only the first configuration has them."""
    return not arguments.warm and configuration == arguments.config[0]


def prepare(steps: Steps, arguments: argparse.Namespace) -> Prepared:
    builds: dict[tuple[str, str], set[bool]] = {}
    for workload in arguments.workloads:
        for configuration in arguments.config:
            precisions = builds.setdefault((workload.export, configuration.exporter), set())
            if not is_cold(configuration, arguments):
                precisions.add(configuration.fp16 and not workload.float32)
    say(f"preparing {len(builds)} models and {len(arguments.workloads)} workloads in {steps.work}")
    pool = ThreadPoolExecutor(arguments.jobs)
    prepared = Prepared({}, {}, {})

    # These two wait only for steps that were submitted before them, and so have started.
    def build(model: str, exporter: str) -> None:
        architecture, quantization = workloads.split_model(model)
        if quantization:
            prepared.builds[architecture, exporter].result()
        steps.build(model, exporter, builds[model, exporter])

    def simulate(workload: Workload, exporter: str) -> float:
        prepared.builds[workload.model, exporter].result()
        prepared.references[workload.unquantized].result()
        return steps.simulate(workload, exporter)

    try:
        for workload in arguments.workloads:
            if not workload.quantization:
                step = (
                    steps.compile_peer if workload in arguments.with_peer else steps.make_reference
                )
                prepared.references[workload] = pool.submit(step, workload)
        for key in builds:
            prepared.builds[key] = pool.submit(build, *key)
        for workload in arguments.workloads:
            for model, exporter in builds:
                if workload.quantization and model == workload.model:
                    prepared.simulations[workload, exporter] = pool.submit(
                        simulate, workload, exporter
                    )
        pool.shutdown()
    finally:
        pool.shutdown(cancel_futures=True)  # After an interrupt, start nothing more.
    return prepared


def time_peers(
    steps: Steps, prepared: Prepared, recorded: dict[str, PeerTime]
) -> tuple[dict[str, PeerTime], bool]:
    """The recorded times with the measured ones over them, and whether no step failed."""
    times, complete = dict(recorded), True
    for workload, reference in prepared.references.items():
        try:
            peer = reference.result()
            if peer is None:
                continue
            measured = times[str(workload)] = PeerTime(**peer.measure(steps.run_timeout))
        except StepError as error:
            say(f"{workload}: {error}")
            complete = False
            continue
        note = ""
        before = recorded.get(str(workload))
        if before and measured.median_ms > 1.1 * before.median_ms:
            note = f"; MORE THAN 10% SLOWER than the {before.median_ms} ms on {before.device}"
        say(f"{workload} peer: {measured.median_ms:.3f} ms, error {measured.error:.1e}{note}")
    return times, complete


def time_kiln(
    steps: Steps,
    prepared: Prepared,
    workload: Workload,
    configuration: Configuration,
    peer: PeerTime | None,
    arguments: argparse.Namespace,
) -> Result:
    case = steps.case(workload)
    floor_ms = case.floor_ms() if case.exists() else None
    try:
        prepared.builds[workload.export, configuration.exporter].result()
        if not case.exists():
            raise StepError("there is no reference to check against")
        simulation = prepared.simulations.get((workload, configuration.exporter))
        simulated_error = simulation.result() if simulation else None
        cold = is_cold(configuration, arguments)
        kiln = steps.measure(workload, configuration, bool(arguments.profiles), cold)
    except StepError as error:
        say(f"{workload} {configuration}: {error}")
        return Result(workload, configuration, peer, floor_ms, None, str(error))
    result = Result(workload, configuration, peer, floor_ms, kiln, simulated_error=simulated_error)
    figures = f"{kiln['median_ms']:.3f} ms, error {kiln['error']:.1e}, {result.verdict}"
    say(f"{workload} {configuration}: {figures}\n{kiln['warnings'][-600:]}".strip())
    return result


def main() -> int:
    arguments = parse_arguments()
    steps = Steps(
        kiln=arguments.kiln.resolve(),
        work=arguments.work.resolve(),
        device=arguments.device,
        size="small" if arguments.small else "full",
        runs=arguments.runs,
        # A process spends most of its time in Python, on one thread, so the cores are overbooked.
        threads=max(1, min(CORES, 3 * CORES // min(arguments.jobs, 2 * len(arguments.workloads)))),
        prepare_timeout=arguments.prepare_timeout,
        run_timeout=arguments.timeout,
    )
    prepared = prepare(steps, arguments)
    comparable = arguments.device == "cuda" and not arguments.small
    recorded = report.recorded_peer_times() if comparable else {}
    peers, complete = time_peers(steps, prepared, recorded)
    if arguments.record_peer:
        report.record_peer_times(peers, arguments.record_peer)

    results: list[Result] = []
    for configuration in arguments.config:
        for workload in arguments.workloads:
            peer = peers.get(str(workload))
            results.append(time_kiln(steps, prepared, workload, configuration, peer, arguments))
            # After each result, so that a run that is cut short leaves what it had.
            if arguments.json:
                arguments.json.write_text(report.as_json(results))
            if arguments.profiles:
                arguments.profiles.write_text(report.profiles(results))
        print(f"\n{report.table(results[-len(arguments.workloads) :])}\n", flush=True)
    return 0 if complete and all(result.passed for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
