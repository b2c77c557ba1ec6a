"""Uses one library as its manual says, and saves the results. It knows nothing of Tensorkiln.

python _onnx_runtime_programs.py LIBRARY FILE.npz
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Results = dict[str, Any]
ENCODER = "Xenova/all-MiniLM-L6-v2"
BATCHES = [
    ["The kiln is hot.", "A potter waits for the glaze to cool before she opens it."],
    ["Hi"],
]


def piper() -> Results:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + ending) for ending in ("", ".json"))
    )
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = voice.synthesize(" ".join(BATCHES[0]), without_noise)
    return {f"sentence {i}": chunk.audio_float_array for i, chunk in enumerate(chunks)}


def fastembed() -> Results:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), 384)
    model = TextEmbedding(ENCODER, cache_dir="fastembed-models")
    return {f"batch {i}": list(model.embed(batch)) for i, batch in enumerate(BATCHES)}


def rapidocr() -> Results:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    lines = "Stoneware fires at 1280 degrees", "Open the kiln slowly"
    page = Image.new("RGB", (640, 200), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(page).text((20, 40 + 70 * row), line, "black", ImageFont.load_default(36))
    read = RapidOCR()(page)
    assert read.txts == lines, read.txts
    return {"text": read.txts, "boxes": read.boxes, "scores": read.scores}


def optimum() -> Results:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = ORTModelForFeatureExtraction.from_pretrained(
        ENCODER, subfolder="onnx", file_name="model.onnx"
    )
    inputs = [tokenizer(batch, padding=True, return_tensors="pt") for batch in BATCHES]
    return {f"batch {i}": model(**each).last_hidden_state for i, each in enumerate(inputs)}


def profile_sessions() -> list[Any]:
    """Turns the profiler on in each session that is made from now on, and lists it."""
    sessions: list[Any] = []
    construct = onnxruntime.InferenceSession.__init__

    def profiled(self: Any, model: Any, sess_options: Any = None, *rest: Any, **more: Any) -> None:
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.enable_profiling = True
        sess_options.profile_file_prefix = f"profile{len(sessions)}"
        construct(self, model, sess_options, *rest, **more)
        sessions.append(self)

    onnxruntime.InferenceSession.__init__ = profiled
    return sessions


def providers_that_ran(session: Any) -> set[str]:
    profile = Path(session.end_profiling())
    events = json.loads(profile.read_text())
    profile.unlink()
    return {event["args"]["provider"] for event in events if "provider" in event["args"]}


if __name__ == "__main__":
    library, file = sys.argv[1:]
    sessions = profile_sessions()
    results = {each.__name__: each for each in (piper, fastembed, rapidocr, optimum)}[library]()
    np.savez(file, providers=sorted(set().union(*map(providers_that_ran, sessions))), **results)
