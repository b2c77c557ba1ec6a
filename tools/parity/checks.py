"""What each model is fed, at two sizes. A check returns a few words on what it saw."""

from collections.abc import Callable

import numpy as np

from tools.parity.comparison import (
    FLOAT32,
    Array,
    Arrays,
    Failure,
    Oracle,
    Pair,
    Trial,
    relative_error,
)

NEW_TOKENS = 4
FEWEST_DETECTIONS = 5


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _tokens(batch: int, length: int, vocabulary: int = 1000) -> Array:
    return np.random.default_rng([batch, length]).integers(3, vocabulary, (batch, length))


def _padding_mask(batch: int, length: int) -> Array:
    """Each row is three tokens shorter than the one before."""
    return (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)


def _text(batch: int, length: int) -> Arrays:
    return {"input_ids": _tokens(batch, length), "attention_mask": _padding_mask(batch, length)}


def _generate(first: Pair, later: Pair, inputs: Arrays, advance: Callable[[Arrays], Arrays]) -> int:
    """Greedy decoding, in which each engine reads the cache that it wrote. Counts the tokens.

    `advance` gives the inputs that change with each step, other than the token and the cache.
    """
    ours, theirs = dict(inputs), dict(inputs)
    count = 0
    for step in range(NEW_TOKENS):
        results = (later if step else first).compare(ours, theirs)
        for state, outputs in zip((ours, theirs), results, strict=True):
            state |= {name.replace("present.", "past."): value for name, value in outputs.items()}
            state |= advance(state)
            state["tokens"] = outputs["logits"][:, -1:].argmax(-1)
        chosen, wanted = ours["tokens"].ravel().tolist(), theirs["tokens"].ravel().tolist()
        if chosen != wanted:
            raise Failure(f"step {step} chose the tokens {chosen}, not {wanted}")
        count += len(chosen)
    return count


def gpt2(trial: Trial) -> str:
    """One graph does both: the prompt comes with a cache of length zero."""
    decoder = Pair(trial, "decoder")

    def advance(state: Arrays) -> Arrays:
        mask = np.pad(state["attention_mask"], [(0, 0), (0, 1)], constant_values=1)
        return {"attention_mask": mask, "position_ids": state["position_ids"][:, -1:] + 1}

    count = 0
    for batch, length in [(1, 7), (3, 37)]:
        mask = _padding_mask(batch, length)[:, ::-1]  # Prompts are padded on the left.
        inputs = {
            "tokens": _tokens(batch, length),
            "attention_mask": mask,
            "position_ids": (mask.cumsum(1) - 1) * mask,
        }
        for name, shape in decoder.inputs.items():
            if name.startswith("past."):
                inputs[name] = np.zeros((batch, int(shape[1]), 0, int(shape[3])), np.float32)
        count += _generate(decoder, decoder, inputs, advance)
    return f"the same {count} tokens"


def t5(trial: Trial) -> str:
    first, later = Pair(trial, "first"), Pair(trial, "later")
    count = 0
    for batch, length in [(1, 9), (3, 41)]:
        inputs = _text(batch, length) | {"tokens": np.zeros((batch, 1), np.int64)}
        count += _generate(first, later, inputs, lambda _: {})
    return f"the same {count} tokens"


def whisper(trial: Trial) -> str:
    """The architecture fixes the length of the audio, so the batch and the prompt vary."""
    first, later = Pair(trial, "first"), Pair(trial, "later")
    _, bands, frames = first.inputs["input_features"]
    count = 0
    for batch, length in [(1, 4), (2, 11)]:
        features = 0.5 * _normal(batch, int(bands), int(frames))
        inputs = {"input_features": features, "tokens": _tokens(batch, length)}
        count += _generate(first, later, inputs, lambda _: {})
    return f"the same {count} tokens"


def detr(trial: Trial) -> str:
    model = Pair(trial, "model")
    for batch, height, width in [(1, 160, 224), (2, 201, 135)]:
        mask = np.ones((batch, height, width), np.int64)
        mask[1:, height * 2 // 3 :] = 0
        model.compare({"pixel_values": _normal(batch, 3, height, width), "pixel_mask": mask})
    return "logits and boxes"


def dinov2(trial: Trial) -> str:
    model = Pair(trial, "model")
    for batch, height, width in [(1, 224, 224), (2, 98, 154)]:
        model.compare({"pixel_values": _normal(batch, 3, height, width)})
    return "hidden states"


def minilm(trial: Trial) -> str:
    """The pieces between quantizers must match strictly. The whole model cannot.

    Where two float32 results straddle a rounding boundary, dynamic quantization turns the last bit
    into a step of 1/255 of the range, and the layers after it round differently throughout. So its
    tolerance is twice what a nudge of the weights does to ONNX Runtime's own result.
    """
    whole, cut = Pair(trial, "model"), Pair(trial, "cut")
    observed, nudged = (Oracle(trial.exports / f"{name}.onnx") for name in ("observed", "nudged"))
    texts = [_text(1, 9), _text(3, 41)]
    tolerances = []
    for text in texts:
        text["token_type_ids"] = np.zeros_like(text["input_ids"])
        seen = observed.run(text)
        cut.compare(text | {f"fed.{name}": value for name, value in seen.items()})
        moved = max(relative_error(value, seen[name]) for name, value in nudged.run(text).items())
        tolerances.append(max(FLOAT32, 2 * moved))
    strict = trial.error
    for text, tolerance in zip(texts, tolerances, strict=True):
        whole.compare(text, tolerance=tolerance)
    return f"{strict:.1e} in pieces; a nudge moves ONNX Runtime by {max(tolerances) / 2:.1e}"


def piper(trial: Trial) -> str:
    """The length of the waveform depends on the durations that the model predicts."""
    model = Pair(trial, "model")
    samples = []
    for length in [11, 38]:
        inputs = {
            "input": _tokens(1, length, vocabulary=120),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),  # Noise, length, and noise of durations.
        }
        samples.append(model.compare(inputs)[0]["output"].size)
    return f"{samples[0]} and {samples[1]} samples"


def mask_rcnn(trial: Trial) -> str:
    model = Pair(trial, "model")
    counts = []
    for height, width in [(96, 128), (150, 110)]:
        image = (0.5 + 0.25 * _normal(3, height, width)).clip(0, 1)
        counts.append(len(model.compare({"image": image})[0]["labels"]))
    if min(counts) < FEWEST_DETECTIONS:
        raise Failure(f"{counts} detections are too few to prove anything")
    return f"{counts[0]} and {counts[1]} detections"


CHECKS = {check.__name__: check for check in (gpt2, t5, whisper, detr, dinov2, minilm, piper)}
SEEDED_CHECKS = CHECKS | {"mask_rcnn": mask_rcnn}
