"""The benchmark's steps. Each is a process of its own, so that a crash or a hang ends only it."""

import hashlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.accuracy import relative_error
from bench.case import Case
from bench.configuration import Configuration
from bench.workloads import Workload, split_model

PACKAGE = Path(__file__).resolve().parent


class StepError(Exception):
    """A step failed. The message ends with what its process said last."""


def _failure(what: str, status: int, said: str) -> StepError:
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return StepError(f"{what}: {how}\n{said.strip()[-2000:]}")


@dataclass(frozen=True)
class Steps:
    kiln: Path
    work: Path
    device: str
    size: str
    runs: int = 100
    threads: int = 1  # For each process, while many run side by side.
    prepare_timeout: float = 600
    run_timeout: float = 120

    @property
    def _folder(self) -> Path:
        """Named for the models' source, so that an edit never meets a stale export."""
        files = ("architectures.py", "zoo.py", "export.py", "liveness.py", "quantize.py")
        source = b"".join((PACKAGE / file).read_bytes() for file in files)
        folder = self.work / f"{self.size}-{hashlib.sha256(source).hexdigest()[:8]}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def case(self, workload: Workload) -> Case:
        return Case(self._folder / workload.unquantized.stem)

    def onnx(self, model: str, exporter: str) -> Path:
        return self._folder / f"{model}.{exporter}.onnx"

    def _engine(self, model: str, exporter: str, fp16: bool) -> Path:
        return self._folder / f"{model}.{exporter}.{'fp16' if fp16 else 'fp32'}.engine"

    def _python_environment(self) -> dict[str, str]:
        paths = filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")])
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": str(self.threads),
            "TORCHINDUCTOR_COMPILE_THREADS": str(self.threads),
            "TORCHINDUCTOR_CACHE_DIR": str(self.work / "inductor"),
        }

    def _call(self, what: str, command: list[Any], timeout: float) -> tuple[str, str]:
        """What the command wrote to standard output and to standard error."""
        try:
            done = subprocess.run(
                list(map(str, command)),
                env=self._python_environment() if command[0] == sys.executable else None,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as expired:
            said = (expired.stderr or b"").decode(errors="replace")[-2000:]
            raise StepError(f"{what}: stopped after {timeout:g} s\n{said}") from None
        out, said = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if done.returncode != 0:
            raise _failure(what, done.returncode, said)
        return out, said

    def build(self, model: str, exporter: str, precisions: set[bool]) -> None:
        """Exports the model unless an earlier run has, and builds it with and/or without FP16.
        A quantized model is made from the float32 one, which must be there."""
        onnx = self.onnx(model, exporter)
        architecture, quantization = split_model(model)
        if quantization and not onnx.exists():
            source = self.onnx(architecture, exporter)
            files = [source, source.with_suffix(".npz"), onnx]
            quantize = [sys.executable, "-m", "bench.quantize", quantization, *files]
            self._call("quantize", quantize, self.prepare_timeout)
        elif not onnx.exists():
            export = [sys.executable, "-m", "bench.export", model, self.size, exporter, onnx]
            self._call("export", export, self.prepare_timeout)
        for fp16 in precisions:
            build = [self.kiln, "build", onnx, "-o", self._engine(model, exporter, fp16)]
            self._call("kiln build", [*build, "--fp16"] if fp16 else build, self.prepare_timeout)

    def simulate(self, workload: Workload, exporter: str) -> float:
        """The error of a quantized model as ONNX Runtime computes it. Needs the reference."""
        onnx = self.onnx(workload.model, exporter)
        saved = self._folder / f"{workload.stem}.{exporter}.simulated"
        if not saved.exists():
            command = [sys.executable, "-m", "bench.simulate", onnx, self.case(workload).folder]
            saved.write_text(self._call("simulation", command, self.prepare_timeout)[0])
        return float(saved.read_text())

    def _peer_command(self, workload: Workload) -> list[str]:
        arguments = [workload.model, workload.batch, self.size, self.device]
        folder = self.case(workload).folder
        return [sys.executable, "-m", "bench.peer", *map(str, arguments), str(folder)]

    def make_reference(self, workload: Workload) -> None:
        if not self.case(workload).exists():
            self._call("reference", self._peer_command(workload), self.prepare_timeout)

    def compile_peer(self, workload: Workload) -> "Peer":
        """Makes the reference as well."""
        command = [*self._peer_command(workload), f"--runs={self.runs}"]
        command += ["--float32"] if workload.float32 else []
        peer = Peer(command, self._python_environment(), self._folder / f"{workload.stem}.log")
        peer.reply(self.prepare_timeout)
        return peer

    def measure(
        self, workload: Workload, configuration: Configuration, layers: bool, cold: bool
    ) -> dict[str, Any]:
        """The report of `kiln bench`, with the error of the outputs of its last timed run. If
        `cold`, it starts from the ONNX file and an empty kernel cache."""
        case = self.case(workload)
        outputs = self._folder / "outputs"
        shutil.rmtree(outputs, ignore_errors=True)
        fp16 = configuration.fp16 and not workload.float32
        engine = self._engine(workload.export, configuration.exporter, fp16)
        # No configuration inherits the tactics that another chose.
        cache = self.work / "kernels" / ("cold" if cold else str(configuration))
        model: list[Any] = [engine]
        if cold:
            shutil.rmtree(cache, ignore_errors=True)
            model = [self.onnx(workload.export, configuration.exporter)]
            model += ["--fp16"] if fp16 else []
        command = [self.kiln, "bench", *model, "--json", "--output-dir", outputs]
        command += ["--device", self.device, "--warmup", self.runs, "--runs", self.runs]
        command += ["--cache-dir", cache]
        command += [f"--input={name}={file}" for name, file in case.input_files().items()]
        command += [*configuration.run_flags, *(["--layers"] if layers else [])]
        text, warnings = self._call("kiln bench", command, self.run_timeout)
        references = case.references()
        try:
            report: dict[str, Any] = json.loads(text)
            results = [np.load(outputs / f"output_{i}.npy") for i in range(len(references))]
        except (OSError, ValueError) as error:
            raise StepError(f"kiln bench: unreadable results: {error}\n{text[:500]}") from None
        return report | {
            "error": relative_error(results, references),
            "warnings": warnings.strip(),
            "cold": cold,
            "full_speed_ms": report["first_result_ms"] + report["tune_ms"],
            "live_bytes": case.peak_elements() * (2 if fp16 else 4),
        }


class Peer:
    """A running `bench.peer`. It ends by itself if this process does."""

    def __init__(self, command: list[str], environment: dict[str, str], log: Path) -> None:
        self._log = log
        with log.open("w") as file:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, env=environment, stdin=pipe, stdout=pipe, stderr=file, bufsize=0
            )

    def reply(self, timeout: float) -> dict[str, Any]:
        assert self._process.stdout
        while answered := select.select([self._process.stdout], [], [], timeout)[0]:
            line = self._process.stdout.readline()
            if not line:
                break
            if line.startswith(b"{"):  # Any other line is a library's, printed as it was imported.
                return dict(json.loads(line))
        status = self.stop()
        said = self._log.read_text(errors="replace")
        raise _failure("peer" if answered else f"peer: stopped after {timeout:g} s", status, said)

    def measure(self, timeout: float) -> dict[str, Any]:
        """Ends the process too, so that the next one has the device to itself."""
        assert self._process.stdin
        try:
            self._process.stdin.write(b"time\n")
        except BrokenPipeError:
            raise _failure("peer", self.stop(), self._log.read_text(errors="replace")) from None
        result = self.reply(timeout)
        self.stop()
        return result

    def stop(self) -> int:
        self._process.kill()
        return self._process.wait()
