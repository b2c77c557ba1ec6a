"""What is checked on a GPU. Commands run in the checkout, with what build/ holds."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"

# For each test program, the tests that use the GPU.
PROGRAMS = {
    "test_cuda": "*/gpu",
    "test_cuda_driver": "*-*/emulator",
    "test_api": "*",
    "test_layers": "*",
    "test_plugins": "*",
}
# The others need a network, a browser, Ray or a toolchain, or do not use the device.
PYTHON_TESTS = [
    "analysis",
    "architectures",
    "build",
    "caches",
    "calibrators",
    "counted_loops",
    "dlpack",
    "exported_forms",
    "file_safety",
    "folded_norms",
    "generate",
    "host_memory",
    "int4",
    "microsoft_operators",
    "model_files",
    "narrowing",
    "operators",
    "optimized_models",
    "optional_inputs",
    "overflow",
    "plugin_operators",
    "plugins",
    "precision",
    "python_values",
    "refit",
    "reports",
    "rows",
    "run_status",
    "session",
    "trtexec",
]


@dataclass(frozen=True)
class Job:
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def python(*arguments: str) -> Job:
    return Job([sys.executable, "-m", *arguments])


def pytest(name: str, selection: str) -> Job:
    return python("pytest", "-q", "-rfEsP", f"tests/python/test_{name}.py", "-k", selection)


def shards(program: str, count: int, *wrapper: str) -> list[Job]:
    command = [*wrapper, str(BUILD / "bin" / program)]
    environment = {
        "KILN_DEVICE": "cuda",
        "GTEST_FILTER": PROGRAMS.get(program, "*"),
        "GTEST_TOTAL_SHARDS": str(count),
    }
    return [Job(command, environment | {"GTEST_SHARD_INDEX": str(i)}) for i in range(count)]


def sanitized(program: str, count: int) -> list[Job]:
    # The other programs provoke errors of the driver on purpose.
    api_errors = "explicit" if program == "test_cuda" else "no"
    flags = ["--error-exitcode=1", f"--report-api-errors={api_errors}"]
    return shards(program, count, "compute-sanitizer", *flags)


def checks(logs: Path) -> dict[str, list[Job]]:
    """The jobs of one check run side by side, so whatever is timed is a check of its own."""

    def bench(name: str, *arguments: str) -> list[Job]:
        return [python("bench", *arguments, "--json", str(logs / f"{name}.json"))]

    return {
        "cpp": [job for program in PROGRAMS for job in shards(program, 4)],
        "python": [pytest(name, "not cpu and not emulator") for name in PYTHON_TESTS],
        "frameworks": [pytest(name, "cuda") for name in ("ort", "torch_compile", "torch_models")],
        "conformance": [pytest("conformance", "cuda")],
        "sanitizer": [job for program in PROGRAMS for job in sanitized(program, 4)],
        "stress": shards("test_stress", 1),  # It measures the whole GPU's memory.
        "parity": [python("tools.parity", "--seeded", "--device", "cuda")],
        "overhead": [python("bench.session_overhead")],
        "start": [python("bench.start")],
        "weights": [python("bench.weights")],
        "generation": [python("bench.generation")],
        "varying": [python("bench.varying")],
        "bench": bench("bench", "standard", "--config", "vendor", "--config", "no-vendor"),
        "tuned": bench("tuned", "standard", "--config", "tuned"),
        "zoo": bench("zoo", "zoo", "float32"),
        "defaults": [python("bench.defaults")],
        "held-out": bench("held-out", "held-out"),
        "quantized": bench("quantized", "quantized"),
    }
