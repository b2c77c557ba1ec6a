"""Writes the encoder of flan-t5-base into a folder: python -m tools.precision.export FOLDER"""

import sys
import warnings
from pathlib import Path

import torch
from transformers import T5EncoderModel

from tools.parity.export import Job, Tensors


def main() -> None:
    job = Job(seeded=False, dynamo=False, folder=Path(sys.argv[1]))
    model = job.load(T5EncoderModel, "google/flan-t5-base")

    def encode(inputs: Tensors) -> Tensors:
        return {"last_hidden_state": model(**inputs).last_hidden_state}

    signature = {
        name: (torch.ones(2, 9, dtype=torch.int64), {0: "batch", 1: "tokens"})
        for name in ("input_ids", "attention_mask")
    }
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        job.write("model", model, encode, signature)


if __name__ == "__main__":
    main()
