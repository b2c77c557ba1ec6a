"""Checks `kiln compare` and `kiln build --samples` on published models, against ONNX Runtime."""

import argparse
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bench.accuracy import Array, relative_error
from tools.precision.sentences import HELD_OUT, SAMPLES

BUILD = Path(__file__).resolve().parents[2] / "build"
BATCH = 4

Inputs = dict[str, Array]


@dataclass(frozen=True)
class Trial:
    """One model, with its samples in `folder`."""

    arguments: argparse.Namespace
    folder: Path

    def kiln(self, *words: object, status: int = 0, quiet: bool = False) -> str:
        command = [str(word) for word in (*words, "--device", self.arguments.device)]
        start = time.monotonic()
        done = subprocess.run([self.arguments.kiln, *command], capture_output=True, text=True)
        if not quiet:
            seconds = time.monotonic() - start
            print(f"$ kiln {' '.join(command)}  # {seconds:.0f} s\n{done.stdout}", flush=True)
        if done.returncode != status:
            sys.exit(f"kiln {command[0]} exited with {done.returncode}:\n{done.stderr}")
        return done.stdout

    def save_samples(self, batches: list[Inputs]) -> Path:
        samples = self.folder / "samples"
        shutil.rmtree(samples, ignore_errors=True)
        samples.mkdir(parents=True)
        for position, inputs in enumerate(batches):
            np.savez(samples / f"{position}.npz", allow_pickle=False, **inputs)
        return samples

    def run(self, model: Path, inputs: Inputs, *flags: str) -> Array:
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
        files = [f"{name}={self.folder}/{name}.npy" for name in inputs]
        self.kiln("run", model, *files, "--output-dir", self.folder, *flags, quiet=True)
        output: Array = np.load(self.folder / "output_0.npy")
        return output


def tokenize(repository: str, sentences: list[str], names: list[str]) -> Inputs:
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    encoded = tokenizer.encode_batch(sentences)
    return {name: np.array([getattr(text, fields[name]) for text in encoded]) for name in names}


def prepare(trial: Trial, repository: str, model: Path) -> tuple[Path, Inputs, Array]:
    """The folder of samples, the held-out sentences as one batch, and their float32 output."""
    oracle = onnxruntime.InferenceSession(model)
    names = [given.name for given in oracle.get_inputs()]
    starts = range(0, len(SAMPLES), BATCH)
    batches = [tokenize(repository, SAMPLES[start : start + BATCH], names) for start in starts]
    held_out = tokenize(repository, HELD_OUT, names)
    return trial.save_samples(batches), held_out, oracle.run(None, held_out)[0]


def sentences(states: Array, inputs: Inputs) -> list[Array]:
    """The states of each sentence's own tokens."""
    return [row[mask == 1] for row, mask in zip(states, inputs["attention_mask"], strict=True)]


def worst_error(actual: Array, expected: Array, inputs: Inputs) -> float:
    pairs = zip(sentences(actual, inputs), sentences(expected, inputs), strict=True)
    return float(np.max([relative_error([a], [e]) for a, e in pairs]))


def percent(report: str, dtype: str) -> float:
    return float(re.findall(rf"([\d.]+)% in {dtype}", report)[0])


def t5(trial: Trial) -> dict[str, bool]:
    model, engine = trial.folder / "model.onnx", trial.folder / "fp16.kiln"
    if not model.exists():
        partial = trial.folder / "export"
        partial.mkdir(exist_ok=True)
        subprocess.run([sys.executable, "-m", "tools.precision.export", partial], check=True)
        (partial / "model.onnx").rename(model)
    samples, held_out, expected = prepare(trial, "google/flan-t5-base", model)

    plain = worst_error(trial.run(model, held_out, "--fp16"), expected, held_out)
    found = trial.kiln("compare", model, "--fp16", "--samples", samples, status=1)
    report = trial.kiln("build", model, "--fp16", "--samples", samples, "-o", engine)
    error = worst_error(trial.run(engine, held_out), expected, held_out)
    share = percent(report, "float16")
    return {
        f"the first run of the plain float16 build has an error of {plain:.1e}": plain <= 1e-2,
        "compare names a wo matrix": bool(re.search(r"First to overflow: node '\S*/wo/", found)),
        f"the worst held-out sentence has an error of {error:.1e}": error <= 1e-2,
        f"{share}% of the matmul work is in float16": share >= 70,
    }


def minilm(trial: Trial) -> dict[str, bool]:
    repository, engine = "Xenova/all-MiniLM-L6-v2", trial.folder / "quantized.kiln"
    model = Path(hf_hub_download(repository, "onnx/model.onnx"))
    samples, held_out, expected = prepare(trial, repository, model)

    def embeddings(states: Array) -> Array:
        means = np.array([tokens.mean(axis=0) for tokens in sentences(states, held_out)])
        unit: Array = means / np.linalg.norm(means, axis=1, keepdims=True)
        return unit

    results = {}
    for flags, dtype in [("--int8", "int8"), ("--int8 --fp16", "int8"), ("--fp8", "float8")]:
        report = trial.kiln("build", model, *flags.split(), "--samples", samples, "-o", engine)
        cosines = np.sum(embeddings(trial.run(engine, held_out)) * embeddings(expected), axis=1)
        share = percent(report, dtype)
        seen = f"{flags}: held-out cosines are {cosines.min():.4f} or more, {cosines.mean():.4f}"
        results[f"{seen} on average"] = bool(cosines.min() >= 0.99)
        results[f"{flags}: {share}% of the matmul work is in {dtype}"] = share >= 50
    return results


CHECKS: dict[str, Callable[[Trial], dict[str, bool]]] = {"t5": t5, "minilm": minilm}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev precision", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"by default all: {', '.join(CHECKS)}")
    add("--device", default="cpu", help="cpu (the default) or cuda[:N]")
    add("--kiln", type=Path, default=BUILD / "bin/kiln", help="the command to check")
    add("--work", type=Path, default=BUILD / "precision", help="where exports and engines are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - CHECKS.keys():
        parser.error(f"'{min(unknown)}' is none of {', '.join(CHECKS)}")

    passed = True
    for model in arguments.models or CHECKS:
        folder = arguments.work / model
        folder.mkdir(parents=True, exist_ok=True)
        for claim, holds in CHECKS[model](Trial(arguments, folder)).items():
            print(f"{'ok' if holds else 'FAILED':6} {model}: {claim}", flush=True)
            passed = passed and holds
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
