"""What is measured. Free of PyTorch, so that the coordinating process starts at once."""

from dataclasses import dataclass


def split_model(model: str) -> tuple[str, str | None]:
    """The architecture, and the format of `bench.quantize` if the name ends with one."""
    architecture, _, suffix = model.rpartition("_")
    return (architecture, suffix) if suffix in ("int8", "fp8") else (model, None)


@dataclass(frozen=True)
class Workload:
    """An architecture of `bench.architectures` at one batch size, written `resnet50:32`, or a
    quantized one, as in `resnet50_int8:32`."""

    model: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}:{self.batch}"

    @property
    def stem(self) -> str:
        """The workload's name in file names."""
        return f"{self.model}-{self.batch}"

    @property
    def quantization(self) -> str | None:
        return split_model(self.model)[1]

    @property
    def unquantized(self) -> "Workload":
        return Workload(split_model(self.model)[0], self.batch)


def _pair(model: str) -> list[Workload]:
    return [Workload(model, 1), Workload(model, 32)]


STANDARD = [
    *_pair("resnet50"),
    *_pair("efficientnet_b0"),
    *_pair("bert"),
    *_pair("vit"),
    Workload("gpt2_prefill", 1),
    Workload("gpt2_decode", 1),
]

# Not to be tuned for: they show whether the speed carries over to other architectures.
HELD_OUT = [
    *_pair("convnext_tiny"),
    Workload("unet", 1),
    Workload("unet", 8),
    Workload("llama_prefill", 1),
    Workload("llama_decode", 1),  # It has guided the decoding plans; the next one has not.
    Workload("qwen3_decode", 1),
]

GROUPS = {
    "standard": STANDARD,
    "held-out": HELD_OUT,
    "all": STANDARD + HELD_OUT,
    "quantized": [Workload("resnet50_int8", 32), Workload("bert_fp8", 32)],
    "cpu": [Workload("resnet50", 1), Workload("bert", 1), Workload("minilm", 1)],
}


def select(name: str) -> list[Workload]:
    """The workloads that a group's name, a model's name or MODEL:BATCH stands for."""
    if name in GROUPS:
        return GROUPS[name]
    model, colon, batch = name.partition(":")
    listed = dict.fromkeys(workload for group in GROUPS.values() for workload in group)
    known = [workload for workload in listed if workload.model == model]
    if not known:
        models = dict.fromkeys(workload.model for workload in listed)
        raise ValueError(f"no workload '{name}'; choose from {', '.join([*GROUPS, *models])}")
    if not colon:
        return known
    if not batch.isdecimal() or int(batch) < 1:
        raise ValueError(f"the batch size in '{name}' must be a positive number")
    return [Workload(model, int(batch))]
