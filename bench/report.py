"""The results as tables and as JSON."""

import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.accuracy import is_accurate, is_faithful
from bench.configuration import Configuration
from bench.workloads import FLOAT32, HELD_OUT, STANDARD, ZOO, Workload

RECORDED_PEER = Path(__file__).with_name("peer_times.json")


@dataclass(frozen=True)
class PeerTime:
    median_ms: float
    error: float | None
    device: str
    recorded: bool = False  # Read from a file, not measured in this run.
    compile_s: float | None = None


def recorded_peer_times() -> dict[str, PeerTime]:
    rows = json.loads(RECORDED_PEER.read_text())
    return {workload: PeerTime(**row, recorded=True) for workload, row in rows.items()}


def record_peer_times(times: dict[str, PeerTime], path: Path) -> None:
    lines = []
    for workload, time in times.items():
        error = None if time.error is None else float(f"{time.error:.2g}")
        row = {"median_ms": round(time.median_ms, 3), "error": error, "device": time.device}
        lines.append(f"  {json.dumps(workload)}: {json.dumps(row)}")
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@dataclass(frozen=True)
class Result:
    workload: Workload
    configuration: Configuration
    peer: PeerTime | None
    floor_ms: float | None
    kiln: dict[str, Any] | None  # The report of `kiln bench`; nothing if a step failed.
    failure: str | None = None
    simulated_error: float | None = None  # Of a quantized model, by ONNX Runtime.

    @property
    def passed(self) -> bool:
        if self.kiln and self.simulated_error is not None:
            return is_faithful(self.kiln["error"], self.simulated_error)
        peer_error = self.peer.error if self.peer else None
        return self.kiln is not None and is_accurate(self.kiln["error"], peer_error)

    @property
    def verdict(self) -> str:
        return "ok" if self.passed else "WRONG" if self.kiln else "FAILED"

    @property
    def ratio(self) -> float | None:
        """The peer's time over ours: above 1, we are faster."""
        return self.peer.median_ms / self.kiln["median_ms"] if self.peer and self.kiln else None


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(row: list[str]) -> str:
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(line, [rows[0], rule, *rows[1:]]))


def _row(result: Result) -> list[str]:
    kiln, peer = result.kiln or {}, result.peer
    return [
        str(result.workload),
        _number(kiln.get("median_ms"), ".3f"),
        f"{peer.median_ms:.3f}{'*' if peer.recorded else ''}" if peer else "-",
        _number(result.ratio, ".2f"),
        _number(result.floor_ms, ".3f"),
        _number(kiln.get("error"), ".1e"),
        _number(peer.error if peer else None, ".1e"),
        result.verdict,
    ]


def _mean(title: str, results: list[Result]) -> list[str]:
    """A wrong result has no speed, so it is left out, and the count shows that."""
    ratios = [result.ratio for result in results if result.passed and result.ratio]
    if not ratios:
        return []
    return [
        f"{title}: geometric mean of the ratio {statistics.geometric_mean(ratios):.2f}, "
        f"lowest {min(ratios):.2f}, over {len(ratios)} of {len(results)}."
    ]


def _unquantized_ms(result: Result, results: list[Result]) -> float | None:
    """Our time for the float model that a quantized one was made from, if that was right."""
    wanted = (result.workload.unquantized, result.configuration)
    twin = next((r for r in results if (r.workload, r.configuration) == wanted), None)
    if not (result.workload.quantization and twin and twin.kiln and twin.passed):
        return None
    return twin.kiln["median_ms"]


def _speedup(result: Result, results: list[Result]) -> float | None:
    before = _unquantized_ms(result, results)
    return before / result.kiln["median_ms"] if before and result.kiln and result.passed else None


def _quantized_table(results: list[Result]) -> list[str]:
    head = ["Workload", "Quantized, ms", "Unquantized, ms", "Ratio", "Error", "Simulated error"]
    rows = [
        [
            str(result.workload),
            _number((result.kiln or {}).get("median_ms"), ".3f"),
            _number(_unquantized_ms(result, results), ".3f"),
            _number(_speedup(result, results), ".2f"),
            _number((result.kiln or {}).get("error"), ".2e"),
            _number(result.simulated_error, ".2e"),
            result.verdict,
        ]
        for result in results
        if result.workload.quantization
    ]
    return ["", markdown([[*head, "Check"], *rows])] if rows else []


def _costs_table(results: list[Result]) -> list[str]:
    head = ["Workload", "First result, s", "Full speed, s", "Activations, MB", "Alive at once, MB"]
    rows = [
        [
            str(result.workload),
            f"{kiln['first_result_ms'] / 1e3:.1f}",
            f"{kiln['full_speed_ms'] / 1e3:.1f}",
            f"{kiln['activation_bytes'] / 1e6:.2f}",
            f"{kiln['live_bytes'] / 1e6:.2f}",
            f"{kiln['activation_bytes'] / kiln['live_bytes']:.2f}",
        ]
        for result in results
        if (kiln := result.kiln) and kiln.get("cold")
    ]
    return ["", markdown([[*head, "Ratio"], *rows])] if rows else []


def table(everything: list[Result]) -> str:
    """Of one configuration's results."""
    results = [result for result in everything if not result.workload.quantization]
    head = ["Workload", "Tensorkiln, ms", "Peer, ms", "Ratio", "H100 floor, ms", "Error"]
    rows = [[*head, "Peer's error", "Check"], *map(_row, results)]
    device = next((f" on {result.kiln['device']}" for result in results if result.kiln), "")
    lines = [f"{results[0].configuration}{device}", "", markdown(rows), ""]
    sets = {"Standard": STANDARD, "Zoo": ZOO, "Float32": FLOAT32, "Held out": HELD_OUT}
    for title, members in sets.items():
        kinds = {(workload.model, workload.float32) for workload in members}
        lines += _mean(
            title, [r for r in results if (r.workload.model, r.workload.float32) in kinds]
        )
    if recorded := {r.peer.device for r in results if r.peer and r.peer.recorded}:
        lines.append(f"* Not measured in this run, but recorded on {', '.join(sorted(recorded))}.")
    return "\n".join([*lines, *_quantized_table(everything), *_costs_table(everything)])


def profiles(results: list[Result]) -> str:
    lines = []
    for result in results:
        if result.kiln:
            layers = result.kiln["layers"]
            lines.append(
                f"== {result.workload} {result.configuration}: {result.kiln['median_ms']:.3f} ms; "
                f"{len(layers)} layers, {sum(layer['ms'] for layer in layers):.3f} ms one by one"
            )
            lines += [
                f"{layer['ms'] * 1e3:9.1f} us  {layer['name']}  {' '.join(layer['outputs'])}"
                f"  {layer['tactic']}"
                for layer in layers
            ]
    return "\n".join(lines) + "\n"


def finite(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity."""
    return {key: None if value == math.inf else value for key, value in values.items()}


def as_json(results: list[Result]) -> str:
    rows = [
        {
            "workload": str(result.workload),
            "configuration": str(result.configuration),
            "passed": result.passed,
            "ratio": result.ratio,
            "floor_ms": result.floor_ms,
            "peer": finite(vars(result.peer)) if result.peer else None,
            "kiln": finite(result.kiln) if result.kiln else None,
            "failure": result.failure,
            "ratio_to_unquantized": _speedup(result, results),
        }
        | finite({"simulated_error": result.simulated_error})
        for result in results
    ]
    return json.dumps(rows, indent=1) + "\n"
