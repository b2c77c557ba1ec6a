"""What is measured. Free of PyTorch, so that the coordinating process starts at once."""

from dataclasses import dataclass


def split_model(model: str) -> tuple[str, str | None]:
    """The architecture, and the format of `bench.quantize` if the name ends with one."""
    architecture, _, suffix = model.rpartition("_")
    return (architecture, suffix) if suffix in ("int8", "fp8") else (model, None)


@dataclass(frozen=True)
class Workload:
    """An architecture of `bench.architectures` at one batch size, written `resnet50:32`, or a
    quantized one, as in `resnet50_int8:32`. With `:f32` it is built with no flags."""

    model: str
    batch: int
    float32: bool = False

    def __str__(self) -> str:
        return f"{self.model}:{self.batch}{':f32' if self.float32 else ''}"

    @property
    def stem(self) -> str:
        """The workload's name in file names."""
        return str(self).replace(":", "-")

    @property
    def export(self) -> str:
        """What `bench.export` is asked for."""
        return f"{self.model}-{self.batch}" if self.model in STATIC else self.model

    @property
    def quantization(self) -> str | None:
        return split_model(self.model)[1]

    @property
    def unquantized(self) -> "Workload":
        return Workload(split_model(self.model)[0], self.batch, self.float32)

    @staticmethod
    def parse(text: str) -> "Workload":
        model, _, batch = text.removesuffix(":f32").partition(":")
        if not batch.isdecimal() or int(batch) < 1:
            raise ValueError(f"the batch size in '{text}' must be a positive number")
        return Workload(model, int(batch), text.endswith(":f32"))


def _parse_all(texts: str) -> list[Workload]:
    return [Workload.parse(text) for text in texts.split()]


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

ZOO = _parse_all(
    "yolo11s:1 yolo11s:16 sd_unet:2 sd_vae:1 whisper_encoder:1 rt_detr:1 swin_t:16 sam_encoder:1 "
    "resnext50:16 lstm:16 hifigan:1 modernbert:8 minilm:64 r3d:4 llama1b_decode:1 llama1b_prefill:1"
)
STATIC = {workload.model for workload in ZOO} - {"minilm"}  # Those of `bench.zoo`.
FLOAT32 = _parse_all("resnet50:32:f32 bert:32:f32 whisper_encoder:1:f32 yolo11s:1:f32")

# Not to be tuned for: they show whether the speed carries over to other architectures.
HELD_OUT = [
    *_pair("convnext_tiny"),
    Workload("unet", 1),
    Workload("unet", 8),
    Workload("llama_prefill", 1),
    Workload("llama_decode", 1),
    Workload("qwen3_decode", 1),
]

GROUPS = {
    "standard": STANDARD,
    "held-out": HELD_OUT,
    "zoo": ZOO,
    "float32": FLOAT32,
    "all": STANDARD + ZOO + FLOAT32 + HELD_OUT,
    "quantized": [Workload("resnet50_int8", 32), Workload("bert_fp8", 32)],
    "cpu": [Workload("resnet50", 1), Workload("bert", 1), Workload("minilm", 1)],
}


def select(name: str) -> list[Workload]:
    """The workloads that a group's name, a model's name or MODEL:BATCH stands for."""
    if name in GROUPS:
        return GROUPS[name]
    model, colon, _ = name.partition(":")
    listed = dict.fromkeys(workload for group in GROUPS.values() for workload in group)
    known = [workload for workload in listed if workload.model == model]
    if not known:
        models = dict.fromkeys(workload.model for workload in listed)
        raise ValueError(f"no workload '{name}'; choose from {', '.join([*GROUPS, *models])}")
    return [Workload.parse(name)] if colon else [w for w in known if not w.float32]
