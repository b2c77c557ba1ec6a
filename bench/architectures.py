"""The benchmark's models, with seeded random weights, and random inputs for them.

Each library is imported where it is used: an import takes seconds, and a process needs only one.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bench import zoo
from bench.model import Inputs, Model, Scale


def create(name: str, scale: Scale) -> Model:
    """The same weights in every process."""
    torch.manual_seed(0)
    if name in zoo.ARCHITECTURES and scale.small:
        raise ValueError(f"{name} has no miniature")
    model = _ARCHITECTURES[name](scale) if name in _ARCHITECTURES else zoo.ARCHITECTURES[name]()
    model.module.requires_grad_(False)
    _randomize_vectors(model.module)
    _calibrate_batch_norms(model)
    return model


def _randomize_vectors(module: nn.Module) -> None:
    """Biases and scales start as 0 and 1, which exporters drop and which would hide a mistake."""
    for name, parameter in module.named_parameters():
        if name.endswith("layer_scale"):
            parameter.uniform_(0.1, 0.5)
        elif parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)


def _calibrate_batch_norms(model: Model) -> None:
    """Without statistics that fit the weights, activations overflow or vanish."""
    model.module.eval()
    kinds = (nn.BatchNorm2d, nn.BatchNorm3d)
    norms = [layer for layer in model.module.modules() if isinstance(layer, kinds)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        model.module(*model.inputs(8 if model.dynamic_axes else 2).values())
    model.module.eval()


class _OneOutput(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        return (self.body(*inputs),)


def _image_model(body: nn.Module, size: int, output: str = "logits") -> Model:
    return Model(
        module=_OneOutput(body),
        inputs=lambda batch: {"image": torch.randn(batch, 3, size, size)},
        dynamic_axes={"image": {0: "batch"}},
        outputs=[output],
    )


def _resnet50(scale: Scale) -> Model:
    from torchvision.models import resnet

    depths = scale.pick([3, 4, 6, 3], [2, 1, 1, 1])
    body = resnet.ResNet(resnet.Bottleneck, depths, width_per_group=scale.pick(64, 8))
    for block in body.modules():
        if isinstance(block, resnet.Bottleneck):
            # As in a trained network, a branch adds little. At full strength the random network
            # amplifies rounding so much that no float16 result could be checked.
            nn.init.constant_(block.bn3.weight, 0.2)
    return _image_model(body, scale.image)


def _efficientnet_b0(scale: Scale) -> Model:
    from torchvision.models import efficientnet

    if not scale.small:
        return _image_model(efficientnet.efficientnet_b0(), scale.image)
    stages = [(1, 3, 1, 32, 16, 1), (6, 3, 2, 16, 24, 2), (6, 5, 2, 24, 40, 1)]
    settings = [efficientnet.MBConvConfig(*stage) for stage in stages]
    return _image_model(efficientnet.EfficientNet(settings, dropout=0.2), scale.image)


def _convnext_tiny(scale: Scale) -> Model:
    from torchvision.models import convnext

    if not scale.small:
        return _image_model(convnext.convnext_tiny(), scale.image)
    settings = [convnext.CNBlockConfig(32, 64, 1), convnext.CNBlockConfig(64, None, 1)]
    return _image_model(convnext.ConvNeXt(settings), scale.image)


def _vit(scale: Scale) -> Model:
    import timm

    body = timm.create_model(
        "vit_base_patch16_224",
        img_size=scale.image,
        depth=scale.layers,
        embed_dim=scale.width,
        num_heads=scale.heads,
    )
    return _image_model(body, scale.image)


class _UNet(nn.Module):
    """A U-Net with padded convolutions and batch norms, as segmentation uses it today."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        steps_up = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.down = nn.ModuleList(map(self._block, [3, *widths], widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in steps_up)
        self.up = nn.ModuleList(self._block(2 * b, b) for _, b in steps_up)
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def _block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (inputs, outputs):
            convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skips.pop(), widen(x)], dim=1))
        x = self.head(x)
        return x


def _unet(scale: Scale) -> Model:
    body = _UNet(scale.pick([64, 128, 256, 512, 1024], [8, 16, 32]), classes=2)
    return _image_model(body, scale.pick(256, 32), "mask")


class _Encoder(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        ids, mask = inputs
        return (self.body(input_ids=ids, attention_mask=mask).last_hidden_state,)


def _bert(scale: Scale, head_size: int = 64) -> Model:
    from transformers import BertConfig, BertModel

    vocabulary, tokens = scale.pick(30522, 1000), scale.pick(128, 24)
    config = BertConfig(
        vocab_size=vocabulary,
        hidden_size=scale.width,
        num_hidden_layers=scale.layers,
        num_attention_heads=scale.width // head_size,
        intermediate_size=4 * scale.width,
    )

    def inputs(batch: int) -> Inputs:
        lengths = torch.randint(tokens // 2, tokens, (batch, 1))
        mask = (torch.arange(tokens) < lengths).long()
        ids = torch.randint(1, vocabulary, (batch, tokens))
        return {"input_ids": ids * mask, "attention_mask": mask}

    axes = {0: "batch", 1: "sequence"}
    return Model(
        module=_Encoder(BertModel(config, add_pooling_layer=False)),
        inputs=inputs,
        dynamic_axes={"input_ids": axes, "attention_mask": axes},
        outputs=["last_hidden_state"],
    )


def _minilm(scale: Scale) -> Model:
    return _bert(replace(scale, layers=scale.layers // 2, width=scale.width // 2), head_size=32)


class _Decoder(nn.Module):
    """Tokens to logits. Given each layer's past keys and values, also returns the extended ones."""

    def __init__(self, body: Any) -> None:
        from transformers import DynamicCache

        super().__init__()
        self.body = body
        self.cache_type = DynamicCache
        # Without a cache, transformers looks for packed sequences, which only dynamo can export.
        self.prefill_cache = True

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        ids, *past = inputs
        if not past:
            return (self.body(input_ids=ids, use_cache=self.prefill_cache).logits,)
        cache: Any = self.cache_type(config=self.body.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            # `update` would copy the whole past once more.
            layer.keys, layer.values, layer.is_initialized = keys, values, True
        logits = self.body(input_ids=ids, past_key_values=cache, use_cache=True).logits
        return (logits, *(part for layer in cache.layers for part in (layer.keys, layer.values)))


def specialize_for_compiling(model: Model) -> None:
    zoo.specialize_for_compiling(model)
    if isinstance(model.module, _Decoder):
        zoo.use_implicit_causal_mask(model.module.body)
        model.module.prefill_cache = False


def _language_model(
    body: Any, scale: Scale, cached_heads: int, decode: bool, context: int = 512
) -> Model:
    context = scale.pick(context, 40)
    head_size = getattr(body.config, "head_dim", 64)
    layers = range(scale.layers if decode else 0)
    parts = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]

    def inputs(batch: int, tokens: int) -> Inputs:
        shape = (batch, cached_heads, context - tokens, head_size)
        ids = torch.randint(body.config.vocab_size, (batch, tokens))
        return {"input_ids": ids} | {f"past.{part}": torch.randn(shape) for part in parts}

    return Model(
        module=_Decoder(body),
        inputs=partial(inputs, tokens=1 if decode else context),
        trace_inputs=partial(inputs, tokens=5),
        dynamic_axes={"input_ids": {0: "batch", 1: "sequence"}}
        | {f"past.{part}": {0: "batch", 2: "past"} for part in parts},
        outputs=["logits", *(f"present.{part}" for part in parts)],
        autotune=not decode,
    )


def _gpt2(scale: Scale, decode: bool) -> Model:
    from transformers import GPT2Config, GPT2LMHeadModel

    vocabulary = scale.pick(50257, 1001)
    config = GPT2Config(
        vocab_size=vocabulary,
        n_embd=scale.width,
        n_layer=scale.layers,
        n_head=scale.heads,
        bos_token_id=vocabulary - 1,
        eos_token_id=vocabulary - 1,
    )
    return _language_model(GPT2LMHeadModel(config), scale, scale.heads, decode)


def _llama(scale: Scale, decode: bool) -> Model:
    from transformers import LlamaConfig, LlamaForCausalLM

    cached_heads = scale.pick(4, 1)
    config = LlamaConfig(
        vocab_size=scale.pick(32000, 1000),
        hidden_size=scale.width,
        intermediate_size=scale.pick(2048, 320),
        num_hidden_layers=scale.layers,
        num_attention_heads=scale.heads,
        num_key_value_heads=cached_heads,
    )
    return _language_model(LlamaForCausalLM(config), scale, cached_heads, decode)


def _qwen3_decode(scale: Scale) -> Model:
    from transformers import Qwen3Config, Qwen3ForCausalLM

    cached_heads = scale.pick(8, 1)
    config = Qwen3Config(
        vocab_size=scale.pick(32000, 1000),
        hidden_size=scale.pick(1024, scale.width),
        intermediate_size=scale.pick(3072, 320),
        num_hidden_layers=scale.layers,
        num_attention_heads=2 * cached_heads,
        num_key_value_heads=cached_heads,
        head_dim=128,
    )
    return _language_model(Qwen3ForCausalLM(config), scale, cached_heads, decode=True, context=1000)


_ARCHITECTURES: dict[str, Callable[[Scale], Model]] = {
    "resnet50": _resnet50,
    "efficientnet_b0": _efficientnet_b0,
    "bert": _bert,
    "minilm": _minilm,
    "vit": _vit,
    "gpt2_prefill": partial(_gpt2, decode=False),
    "gpt2_decode": partial(_gpt2, decode=True),
    "convnext_tiny": _convnext_tiny,
    "unet": _unet,
    "llama_prefill": partial(_llama, decode=False),
    "llama_decode": partial(_llama, decode=True),
    "qwen3_decode": _qwen3_decode,
}
