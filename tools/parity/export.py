"""Writes one model's ONNX files into a folder, with published weights or as a seeded miniature.

python -m tools.parity.export MODEL pretrained|seeded script|dynamo FOLDER

A miniature has the published model's kinds of layer and size of head, and needs no download.
"""

import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tools.parity.quantizers import write_cut_models, write_nudged_model

Tensors = dict[str, Tensor]
Axes = dict[int, str]
# An example of each input, with its dynamic axes.
Signature = dict[str, tuple[Tensor, Axes]]

VOCABULARY = 1003


class _Function(nn.Module):
    """Gives a function of named tensors the positional form that the exporters take."""

    def __init__(self, body: nn.Module, function: Callable[[Tensors], Tensors], names: list[str]):
        super().__init__()
        self.body, self.function, self.names = body, function, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(dict(zip(self.names, inputs, strict=True))).values())


@dataclass(frozen=True)
class Job:
    seeded: bool
    dynamo: bool
    folder: Path

    def load(self, model_class: Any, repository: str, **miniature: Any) -> Any:
        if not self.seeded:
            return model_class.from_pretrained(repository).eval()
        return _randomize(model_class(model_class.config_class(**miniature)))

    def download(self, repository: str, file: str) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), self.folder / "model.onnx")

    def write(
        self,
        name: str,
        body: nn.Module,
        function: Callable[[Tensors], Tensors],
        signature: Signature,
        data_dependent: bool = False,  # Then only the TorchScript exporter can follow the model.
    ) -> Tensors:
        """Exports `function`, which uses the weights of `body`. Returns the example's outputs."""
        examples = {name: example for name, (example, _) in signature.items()}
        axes = {name: dynamic for name, (_, dynamic) in signature.items()}
        outputs = function(examples)
        dynamo = self.dynamo and not data_dependent
        torch.onnx.export(
            _Function(body, function, list(examples)).eval(),
            tuple(examples.values()),
            str(self.folder / f"{name}.onnx"),
            input_names=list(examples),
            output_names=list(outputs),
            dynamo=dynamo,
            dynamic_shapes=(tuple(axes.values()),) if dynamo else None,
            dynamic_axes=None if dynamo else axes,
            external_data=False,
            verbose=False,
        )
        return outputs


def _randomize(module: nn.Module) -> Any:
    """Biases and scales start as 0 and 1, and some matrices so small that attention is uniform."""
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    for layer in module.modules():
        if isinstance(layer, nn.Linear) and layer.weight.std() < 0.03:
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    return module.eval()


def _integers(length: int, axis: str) -> tuple[Tensor, Axes]:
    return torch.ones(2, length, dtype=torch.int64), {0: "batch", 1: axis}


def _images(height: int, width: int) -> tuple[Tensor, Axes]:
    return torch.randn(2, 3, height, width), {0: "batch", 2: "height", 3: "width"}


def _flatten(prefix: str, cache: Any) -> Tensors:
    tensors: Tensors = {}
    for index, layer in enumerate(cache.layers):
        tensors |= {f"{prefix}.{index}.key": layer.keys, f"{prefix}.{index}.value": layer.values}
    return tensors


def _cache(prefix: str, inputs: Tensors) -> Any:
    from transformers import DynamicCache

    tensors = [tensor for name, tensor in inputs.items() if name.startswith(f"{prefix}.")]
    return DynamicCache(list(zip(tensors[::2], tensors[1::2], strict=True)))


def gpt2(job: Job) -> None:
    from transformers import GPT2LMHeadModel

    sizes = {"vocab_size": VOCABULARY, "n_layer": 2, "n_embd": 128, "n_head": 2}
    body = job.load(GPT2LMHeadModel, "distilbert/distilgpt2", initializer_range=0.1, **sizes)

    def decode(inputs: Tensors) -> Tensors:
        result = body(
            inputs["tokens"],
            attention_mask=inputs["attention_mask"],
            position_ids=inputs["position_ids"],
            past_key_values=_cache("past", inputs),
        )
        return {"logits": result.logits} | _flatten("present", result.past_key_values)

    signature = {
        "tokens": _integers(3, "new"),
        "attention_mask": _integers(8, "total"),
        "position_ids": _integers(3, "new"),
    }
    for name, past in _flatten("past", body(_integers(5, "past")[0]).past_key_values).items():
        signature[name] = past, {0: "batch", 2: "past"}
    job.write("decoder", body, decode, signature)


def _encoder_decoder(job: Job, body: Any, source: Signature, kept: Sequence[str]) -> None:
    """One graph encodes and reads the prompt. The other takes the caches and the `kept` inputs."""
    from transformers import EncoderDecoderCache

    def first(inputs: Tensors) -> Tensors:
        result = body(**{name: inputs[name] for name in source}, decoder_input_ids=inputs["tokens"])
        return (
            {"logits": result.logits, "encoded": result.encoder_last_hidden_state}
            | _flatten("present", result.past_key_values.self_attention_cache)
            | _flatten("cross", result.past_key_values.cross_attention_cache)
        )

    def later(inputs: Tensors) -> Tensors:
        cache = EncoderDecoderCache(_cache("past", inputs), _cache("cross", inputs))
        result = body(
            **{name: inputs[name] for name in kept},
            decoder_input_ids=inputs["tokens"],
            encoder_outputs=(inputs["encoded"],),
            past_key_values=cache,
        )
        return {"logits": result.logits} | _flatten("present", cache.self_attention_cache)

    outputs = job.write("first", body, first, {"tokens": _integers(3, "new")} | source)
    signature = {"tokens": (_integers(1, "new")[0], {0: "batch"})}
    for name, value in outputs.items():
        if name.startswith("present."):
            signature[name.replace("present.", "past.")] = value, {0: "batch", 2: "past"}
        elif name.startswith("cross."):
            signature[name] = value, {0: "batch", 2: "source"}
    signature["encoded"] = outputs["encoded"], {0: "batch", 1: "source"}
    job.write("later", body, later, signature | {name: source[name] for name in kept})


def t5(job: Job) -> None:
    from transformers import T5ForConditionalGeneration

    sizes = {"vocab_size": VOCABULARY, "num_layers": 2, "d_model": 128, "num_heads": 2, "d_ff": 512}
    body = job.load(T5ForConditionalGeneration, "google-t5/t5-small", **sizes)
    source = {"input_ids": _integers(7, "source"), "attention_mask": _integers(7, "source")}
    _encoder_decoder(job, body, source, kept=["attention_mask"])


def whisper(job: Job) -> None:
    from transformers import WhisperForConditionalGeneration

    sizes = {"vocab_size": VOCABULARY, "d_model": 128, "max_source_positions": 150}
    for half in ("encoder", "decoder"):
        sizes |= {f"{half}_layers": 2, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 512}
    body = job.load(WhisperForConditionalGeneration, "openai/whisper-tiny", pad_token_id=0, **sizes)
    features = torch.randn(2, body.config.num_mel_bins, 2 * body.config.max_source_positions)
    _encoder_decoder(job, body, {"input_features": (features, {0: "batch"})}, kept=[])


def detr(job: Job) -> None:
    from transformers import DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64, 128, 256], depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {"d_model": 128, "num_labels": 91}
    for half in ("encoder", "decoder"):
        sizes |= {f"{half}_layers": 2, f"{half}_attention_heads": 4, f"{half}_ffn_dim": 512}
    body = job.load(
        DetrForObjectDetection, "facebook/detr-resnet-50", backbone_config=backbone, **sizes
    )
    if job.seeded:
        _initialize_convolutions(body)

    def detect(inputs: Tensors) -> Tensors:
        result = body(**inputs)
        return {"logits": result.logits, "boxes": result.pred_boxes}

    mask = torch.ones(2, 96, 128, dtype=torch.int64), {0: "batch", 1: "height", 2: "width"}
    job.write("model", body, detect, {"pixel_values": _images(96, 128), "pixel_mask": mask})


def _initialize_convolutions(module: nn.Module) -> None:
    """So that the image still matters after many layers, and nothing saturates."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(layer.weight, a=0.5)


def dinov2(job: Job) -> None:
    from transformers import Dinov2Model

    sizes = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2}
    body = job.load(Dinov2Model, "facebook/dinov2-small", image_size=518, **sizes)

    def embed(inputs: Tensors) -> Tensors:
        return {"hidden": body(**inputs).last_hidden_state}

    job.write("model", body, embed, {"pixel_values": _images(56, 84)})


def minilm(job: Job) -> None:
    if job.seeded:
        _quantized_bert(job)
    else:
        job.download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    write_cut_models(job.folder)
    write_nudged_model(job.folder)


def _quantized_bert(job: Job) -> None:
    from onnxruntime.quantization import quantize_dynamic
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 512}
    body = _randomize(BertModel(BertConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes)))

    def embed(inputs: Tensors) -> Tensors:
        return {"hidden": body(**inputs).last_hidden_state}

    names = ["input_ids", "attention_mask", "token_type_ids"]
    job.write("float", body, embed, {name: _integers(7, "length") for name in names})
    # With 7-bit weights, ONNX Runtime's 16-bit sums cannot saturate on a CPU without VNNI.
    quantize_dynamic(
        job.folder / "float.onnx", job.folder / "model.onnx", per_channel=True, reduce_range=True
    )


def piper(job: Job) -> None:
    if not job.seeded:
        job.download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
        return
    from transformers import VitsConfig, VitsModel

    config = VitsConfig(
        vocab_size=VOCABULARY,
        num_hidden_layers=1,
        ffn_dim=256,
        flow_size=64,
        duration_predictor_num_flows=2,
        prior_encoder_num_flows=1,
        prior_encoder_num_wavenet_layers=2,
        upsample_initial_channel=64,
        upsample_rates=[8, 4],
        upsample_kernel_sizes=[16, 8],
        resblock_kernel_sizes=[3, 7],
        resblock_dilation_sizes=[[1, 2], [3, 12]],
    )
    body = _randomize(VitsModel(config))

    def speak(inputs: Tensors) -> Tensors:
        """With the inputs of a Piper voice."""
        body.noise_scale, length_scale, body.noise_scale_duration = inputs["scales"].unbind()
        mask = torch.arange(inputs["input"].shape[1]) < inputs["input_lengths"][:, None]
        result = body(inputs["input"], mask.long(), speaking_rate=1 / length_scale)
        return {"output": result.waveform}

    signature: Signature = {
        "input": _integers(9, "phonemes"),
        "input_lengths": (torch.tensor([9, 7]), {0: "batch"}),
        "scales": (torch.tensor([0.0, 1.0, 0.0]), {}),
    }
    job.write("model", body, speak, signature, data_dependent=True)


def mask_rcnn(job: Job) -> None:
    from torchvision.models import resnet
    from torchvision.models.detection import backbone_utils, faster_rcnn
    from torchvision.models.detection import mask_rcnn as masks

    width, classes = 16, 5
    widths = [16, 32, 64, 128]
    trunk = nn.Sequential()  # Of ResNet's blocks, since its own class fixes the widths.
    trunk.add_module("stem", nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3), nn.MaxPool2d(3, 2, 1)))
    for stage, channels in enumerate(widths):
        stride = 2 if stage else 1
        shortcut = nn.Conv2d(channels // 2, channels, 1, stride)
        block = resnet.Bottleneck(channels // 2, channels // 4, stride, shortcut)
        trunk.add_module(str(stage), block)
    body = masks.MaskRCNN(
        backbone_utils.BackboneWithFPN(trunk, {name: name for name in "0123"}, widths, width),
        min_size=128,
        max_size=192,
        # Few candidates, so that no two scores are within rounding of each other.
        rpn_pre_nms_top_n_test=30,
        rpn_post_nms_top_n_test=20,
        box_score_thresh=0.3,
        box_head=faster_rcnn.TwoMLPHead(width * 7 * 7, 128),
        box_predictor=faster_rcnn.FastRCNNPredictor(128, classes),
        mask_head=masks.MaskRCNNHeads(width, [width] * 2, dilation=1),
        mask_predictor=masks.MaskRCNNPredictor(width, width, classes),
    )
    _initialize_convolutions(_randomize(body))
    body.rpn.head.bbox_pred.weight.mul_(0.05)  # Proposals stay near their anchors.

    def detect(inputs: Tensors) -> Tensors:
        return body([inputs["image"]])[0]

    image = torch.rand(3, 100, 120), {1: "height", 2: "width"}
    job.write("model", body, detect, {"image": image}, data_dependent=True)


if __name__ == "__main__":
    model, weights, exporter, folder = sys.argv[1:]
    writers = (gpt2, t5, whisper, detr, dinov2, minilm, piper, mask_rcnn)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    job = Job(seeded=weights == "seeded", dynamo=exporter == "dynamo", folder=Path(folder))
    {writer.__name__: writer for writer in writers}[model](job)
