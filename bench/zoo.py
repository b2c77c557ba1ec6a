"""Published architectures at their real sizes, as their libraries define them.

They are exported with static shapes, at the batch size of a workload, and have no miniatures.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bench.model import Inputs, Model

Call = Callable[..., Tensor | tuple[Tensor, ...]]


class _Called(nn.Module):
    def __init__(self, body: nn.Module, call: Call) -> None:
        super().__init__()
        self.body, self.call = body, call

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        result = self.call(self.body, *inputs)
        return result if isinstance(result, tuple) else (result,)


def _model(
    body: nn.Module,
    inputs: Callable[[int], Inputs],
    call: Call = lambda body, *inputs: body(*inputs),
    outputs: int = 1,
) -> Model:
    names = [f"output{i}" for i in range(outputs)]
    return Model(_Called(body, call), inputs, {}, names, eager_peer=True)


def _uncapturable(model: Model) -> Model:
    """Run eagerly, it copies indices from the host, which no CUDA graph can hold."""
    return replace(model, eager_peer=False)


def _noise(*shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {"input": torch.randn(batch, *shape)}


def _hidden_state(body: nn.Module, *inputs: Tensor) -> Tensor:
    return body(*inputs).last_hidden_state


def _torchvision(name: str, *shape: int) -> Model:
    import torchvision

    body = torchvision.models.get_model(name)
    for key, layer in body.named_modules():
        if key.endswith("bn3"):  # As in a trained network, a residual branch adds little.
            nn.init.constant_(layer.weight, 0.2)
    return _model(body, _noise(*shape))


def _yolo11s() -> Model:
    from ultralytics.nn.tasks import DetectionModel

    body = DetectionModel("yolo11s.yaml", verbose=False)
    head = body.model[-1]
    head.export, head.format, head.dynamic = True, "onnx", True
    return _model(body, _noise(3, 640, 640))


def _sd_unet() -> Model:
    from diffusers import UNet2DConditionModel

    def inputs(batch: int) -> Inputs:
        latents, text = torch.randn(batch, 4, 64, 64), torch.randn(batch, 77, 768)
        return {"latents": latents, "time": torch.tensor([500.0]), "text": text}

    body = UNet2DConditionModel(cross_attention_dim=768)
    return _model(body, inputs, lambda body, *inputs: body(*inputs).sample)


def _sd_vae() -> Model:
    from diffusers.models.autoencoders.vae import Decoder

    return _model(Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512)), _noise(4, 64, 64))


def _whisper_encoder() -> Model:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(
        d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072
    )
    config._attn_implementation = "sdpa"
    return _model(WhisperEncoder(config), _noise(80, 3000), _hidden_state)


def _rt_detr() -> Model:
    from transformers import RTDetrConfig, RTDetrForObjectDetection

    def call(body: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        result = body(image)
        return result.enc_outputs_class, result.logits, result.pred_boxes

    body = RTDetrForObjectDetection(RTDetrConfig(num_labels=80))
    model = _model(body, _noise(3, 640, 640), call, outputs=3)
    # Among seeded scores any rounding makes top-k pick other queries, so the scores are checked.
    return _uncapturable(replace(model, checked_outputs=1))


def _sam_encoder() -> Model:
    from transformers import SamVisionConfig, SamVisionModel

    body = SamVisionModel(SamVisionConfig(initializer_range=0.02))
    return _uncapturable(_model(body, _noise(3, 1024, 1024), _hidden_state))


def _hifigan() -> Model:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    return _model(SpeechT5HifiGan(SpeechT5HifiGanConfig(initializer_range=0.03)), _noise(600, 80))


def _modernbert() -> Model:
    from transformers import ModernBertConfig, ModernBertModel

    def inputs(batch: int) -> Inputs:
        mask = torch.arange(1024) < torch.randint(512, 1024, (batch, 1))
        return {"input_ids": torch.randint(5, 50000, (batch, 1024)), "attention_mask": mask.long()}

    return _model(ModernBertModel(ModernBertConfig()), inputs, _hidden_state)


def _lstm() -> Model:
    return _model(
        nn.LSTM(256, 512, num_layers=2, bidirectional=True),
        lambda batch: {"input": torch.randn(200, batch, 256)},
        lambda body, steps: body(steps)[0],
    )


def _llama1b(cached: int, new: int) -> Model:
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    parts = 2 * config.num_hidden_layers

    def inputs(batch: int) -> Inputs:
        past = {f"past{i}": torch.randn(batch, 8, cached, 64) for i in range(parts) if cached}
        return {"input_ids": torch.randint(config.vocab_size, (batch, new)), **past}

    def call(body: nn.Module, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = DynamicCache(config=config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=False):
            layer.keys, layer.values, layer.is_initialized = keys, values, True
        logits = body(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):  # Where seeding is quick.
        body = LlamaForCausalLM(config)
    return _model(body.cpu(), inputs, call, outputs=1 + parts)


def specialize_for_compiling(model: Model) -> None:
    """Spares the peer work that only exporting needs."""
    body: Any = getattr(model.module, "body", None)
    for layer in model.module.modules():
        if type(layer).__name__ == "Detect":  # YOLO's head then keeps the anchors of its first run.
            layer.dynamic, layer.shape = False, None
    if isinstance(model.module, _Called) and type(body).__name__.endswith("ForCausalLM"):
        use_implicit_causal_mask(body)


def use_implicit_causal_mask(decoder: Any) -> None:
    """When traced, transformers spells the causal mask out, which rules out flash attention. A
    whole prompt and a single token need none, and an implementation it does not know gets none."""
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    AttentionInterface.register("unmasked", sdpa_attention_forward)
    decoder.config._attn_implementation = "unmasked"


ARCHITECTURES: dict[str, Callable[[], Model]] = {
    "yolo11s": _yolo11s,
    "sd_unet": _sd_unet,
    "sd_vae": _sd_vae,
    "whisper_encoder": _whisper_encoder,
    "rt_detr": _rt_detr,
    "swin_t": partial(_torchvision, "swin_t", 3, 224, 224),
    "sam_encoder": _sam_encoder,
    "resnext50": partial(_torchvision, "resnext50_32x4d", 3, 224, 224),
    "lstm": _lstm,
    "hifigan": _hifigan,
    "modernbert": _modernbert,
    "r3d": partial(_torchvision, "r3d_18", 3, 16, 112, 112),
    "llama1b_decode": partial(_llama1b, cached=1023, new=1),
    "llama1b_prefill": partial(_llama1b, cached=0, new=2048),
}
