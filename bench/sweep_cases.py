"""Single operators at a realistic size. Each case takes a factor by which to grow its work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Operator:
    """One ONNX node that PyTorch does not export. ONNX Runtime gives its expected result."""

    name: str
    constants: list[Tensor] = field(default_factory=list)  # Its inputs after the case's own.
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 18


class Problem:
    """A function and its inputs, on the default device."""

    def __init__(
        self, function: Callable[..., Any] | Operator, *inputs: Tensor, linear: bool = True
    ) -> None:
        self.function = function
        self.inputs = inputs
        self.linear = linear  # False where the work grows faster than the size by nature.


Cases = dict[str, Callable[[int], Problem]]


def half() -> torch.dtype:
    """The CPU's peer is slow in float16, which would flatter us."""
    return torch.float16 if torch.get_default_device().type == "cuda" else torch.float32


def f32(*shape: int) -> Tensor:
    return torch.randn(shape)


def f16(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=half())


def below(limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape)


def layer(module: nn.Module, *shape: int) -> Problem:
    return Problem(module.to(half()).eval(), f16(*shape))


def attention(
    size: int, tokens: int, heads: int, n: int, dtype: torch.dtype | None = None
) -> Problem:
    inputs = [f32(2 * n, heads, tokens, size).to(dtype or half()) for _ in range(3)]
    return Problem(functional.scaled_dot_product_attention, *inputs)


def masked_attention(n: int, mask: Tensor | None) -> Problem:
    """Causal, without a mask."""
    function = partial(
        functional.scaled_dot_product_attention, attn_mask=mask, is_causal=mask is None
    )
    return Problem(function, *(f16(2 * n, 12, 512, 64) for _ in range(3)))


def cache_update(n: int) -> Problem:
    node = Operator("TensorScatter", opset=24)
    return Problem(node, f32(4 * n, 8, 4096, 128), f32(4 * n, 8, 16, 128), below(4000, 4 * n))


def top(count: int, *shape: int) -> Problem:
    return Problem(lambda x: x.topk(count)[0], f32(*shape))


def suppression(count: int) -> Problem:
    corner = torch.rand(count, 2) * 600
    boxes = torch.cat([corner, corner + 10 + torch.rand(count, 2) * 40], 1)
    scores = torch.randperm(count).float()
    return Problem(lambda b, s: torchvision.ops.nms(b, s, 0.5), boxes, scores, linear=False)


def scatter_add(targets: int, updates: int, width: int) -> Problem:
    return Problem(
        lambda x, i, u: x.scatter_add(0, i[:, None].expand(-1, width), u),
        f32(targets, width),
        below(targets, updates),
        f32(updates, width),
    )


def channels_last(module: nn.Module, *shape: int) -> Problem:
    """As between two convolutions on a GPU."""
    module = module.to(half()).eval()
    return Problem(lambda x: module(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), f16(*shape))


def group_norm(groups: int, *shape: int) -> Problem:
    norm = nn.GroupNorm(groups, shape[-1]).requires_grad_(False)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    return channels_last(nn.Sequential(norm, nn.SiLU()), *shape)


def quantized_conv(n: int) -> Problem:
    scale, zero = torch.tensor(0.02), torch.tensor(128, dtype=torch.uint8)
    # Of 7 bits, since with AVX2 ONNX Runtime saturates sums of two 8-bit products.
    weights = (below(127, 64, 64, 3, 3) - 63).to(torch.int8)
    constants = [scale, zero, weights, scale, torch.tensor(0, dtype=torch.int8), scale * 50, zero]
    node = Operator("QLinearConv", constants, {"pads": [1] * 4})
    return Problem(node, below(256, n, 64, 56, 56).to(torch.uint8))


def roi_align(n: int) -> Problem:
    corner = torch.rand(100 * n, 2) * 30
    boxes = torch.cat([corner, corner + 2 + torch.rand(100 * n, 2) * 18], 1)
    node = Operator("RoiAlign", [], {"output_height": 7, "output_width": 7, "sampling_ratio": 2})
    return Problem(node, f32(1, 256, 50, 50), boxes, below(1, 100 * n))


# Each of these must keep up with eager PyTorch on a GPU.
CLIFFS: Cases = {
    "sum of 64M": lambda n: Problem(torch.sum, f32(n << 26).abs()),
    "argmax of 16M": lambda n: Problem(lambda x: x.argmax(), f32(n << 24)),
    "column means 1M x 16": lambda n: Problem(lambda x: x.mean(0), f32(n << 20, 16).abs()),
    "softmax of one row of 152k": lambda n: Problem(lambda x: x.softmax(-1), f32(1, n * 151936)),
    "cumsum of 4M": lambda n: Problem(lambda x: x.cumsum(0), f32(n << 22).abs()),
    "sort of 152k": lambda n: top(n * 151936, 1, n * 151936),
    "top 50 of 152k": lambda n: top(50, 1, n * 151936),
    "top 300 of 672k": lambda n: top(300, 1, n * 672000),
    "nonzero of 4M": lambda n: Problem(lambda x: (x > 1).nonzero(), f32(n * 2048, 2048)),
    "unique of 100k": lambda n: Problem(lambda x: x.unique(), below(n * 50000, n * 100000)),
    "nms of 8,400": lambda n: suppression(n * 8400),
    "scatter-add 200k x 64": lambda n: scatter_add(n * 20000, n * 200000, 64),
    "group norm 128 x 512 x 512": lambda n: layer(nn.GroupNorm(32, 128), n, 128, 512, 512),
    "instance norm 3 x 1024 x 1024": lambda n: Problem(
        functional.instance_norm, f32(1, 3, n * 1024, 1024)
    ),
    "bilinear 2x": lambda n: layer(nn.Upsample(None, 2.0, "bilinear"), 4 * n, 128, 128, 128),
    "grid sample": lambda n: Problem(
        functional.grid_sample, f32(8 * n, 64, 128, 128), f32(8 * n, 128, 128, 2).tanh()
    ),
    "transpose 8k x 8k": lambda n: Problem(lambda x: x.t().contiguous(), f16(n * 8192, 8192)),
    "matmul 8k, float16": lambda n: layer(nn.Linear(8192, 8192), n * 8192, 8192),
    "matmul 4k, TF32": lambda n: Problem(nn.Linear(4096, 4096), f32(n * 4096, 4096)),
    "matmul 16 x 4k x 14k": lambda n: layer(nn.Linear(4096, 14336), n * 16, 4096),
    "batched matmul": lambda n: Problem(torch.bmm, f16(n * 64, 1024, 512), f16(n * 64, 512, 1024)),
    "attention, 40 x 4096": lambda n: attention(40, 4096, 8, n),
    "attention, 72 x 4096": lambda n: attention(72, 4096, 16, n),
    "attention, 128 x 4096": lambda n: attention(128, 4096, 16, n),
    "attention, 256 x 2048": lambda n: attention(256, 2048, 8, n),
    "attention, float32": lambda n: attention(64, 2048, 12, n, torch.float32),
    "depthwise 31 x 31": lambda n: layer(
        nn.Conv2d(128, 128, 31, padding=15, groups=128), 8 * n, 128, 56, 56
    ),
    "transposed conv 4 x 4": lambda n: layer(
        nn.ConvTranspose2d(256, 128, 4, 2, 1), 8 * n, 256, 64, 64
    ),
    "GRU of 1,000 steps": lambda n: layer(nn.GRU(128, 256), n * 1000, 1, 128),
}

# Rows and columns, of about two million elements, and the axis to work along.
SHAPES: dict[str, Callable[[int], tuple[int, int, int]]] = {
    "rows": lambda n: (n * 2048, 1000, 1),
    "long rows": lambda n: (2, n << 20, 1),
    "tiny rows": lambda n: (n << 19, 3, 1),
    "columns": lambda n: (1000, n * 2048, 0),
    "long columns": lambda n: (n << 19, 4, 0),
    "tiny columns": lambda n: (3, n << 19, 0),
}

ALONG_AN_AXIS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "sum": lambda x, axis: x.sum(axis),
    "argmax": lambda x, axis: x.argmax(axis),
    "cumsum": lambda x, axis: x.cumsum(axis),
    "softmax": lambda x, axis: x.softmax(axis),
    "top 2": lambda x, axis: x.topk(2, axis)[0],
    "sort": lambda x, axis: x.sort(axis)[0],
}


def along_an_axis(operator: str, shape: str) -> Callable[[int], Problem]:
    def problem(n: int) -> Problem:
        rows, columns, axis = SHAPES[shape](n)
        return Problem(lambda x: ALONG_AN_AXIS[operator](x, axis), f32(rows, columns))

    return problem


OPERATORS: Cases = {
    **{f"{op} of {shape}": along_an_axis(op, shape) for op in ALONG_AN_AXIS for shape in SHAPES},
    "gated activation": lambda n: Problem(
        lambda x, y: functional.silu(x) * y, f16(n * 512, 4096), f16(n * 512, 4096)
    ),
    "layer norm": lambda n: layer(nn.LayerNorm(768), n * 4096, 768),
    "layer norm of tiny rows": lambda n: layer(nn.LayerNorm(6), n << 18, 6),
    "group norm, channels-last, 128 x 256 x 256": lambda n: group_norm(32, 1, n * 256, 256, 128),
    "group norm, channels-last, 320 x 64 x 64": lambda n: group_norm(32, 2 * n, 64, 64, 320),
    "group norm, channels-last, 1280 x 16 x 16": lambda n: group_norm(32, 2 * n, 16, 16, 1280),
    "instance norm, channels-last": lambda n: group_norm(64, 1, n * 256, 256, 64),
    "global pool, channels-last": lambda n: channels_last(
        nn.AdaptiveAvgPool2d(1), 4, n * 112, 112, 32
    ),
    "max pool": lambda n: layer(nn.MaxPool2d(3, 2, 1), 4 * n, 64, 112, 112),
    "mean pool 15 x 15": lambda n: layer(nn.AvgPool2d(15, 1, 7), n, 32, 128, 128),
    "local response norm": lambda n: Problem(Operator("LRN", [], {"size": 5}), f32(n, 96, 55, 55)),
    "gather of rows": lambda n: Problem(lambda x, i: x[i], f16(30000, 256), below(30000, n * 8192)),
    "gather of elements": lambda n: Problem(
        lambda x, i: x.gather(1, i), f32(n * 1024, 1024), below(1024, n * 1024, 1024)
    ),
    "scatter of rows": lambda n: Problem(
        lambda x, i, u: x.index_put((i,), u),
        f32(n * 20000, 128),
        torch.randperm(n * 20000)[: n * 5000],
        f32(n * 5000, 128),
    ),
    "scatter-add of elements": lambda n: scatter_add(n * 100000, n * 1000000, 1),
    "scatter-add into 10 bins": lambda n: scatter_add(10, n * 1000000, 1),
    "masked select": lambda n: Problem(lambda x: x[x > 0], f32(n << 21)),
    "concat of tiny rows": lambda n: Problem(
        lambda x, y: torch.cat([x, y], 1), f32(n << 19, 3), f32(n << 19, 1)
    ),
    "reflect pad": lambda n: layer(nn.ReflectionPad2d(3), n, 32, 256, 256),
    "transpose to channels-last": lambda n: Problem(
        lambda x: x.permute(0, 2, 3, 1).contiguous(), f16(n, 64, 224, 224)
    ),
    "pixel shuffle": lambda n: layer(nn.PixelShuffle(2), n, 64, 192, 192),
    "nearest 2x": lambda n: layer(nn.Upsample(None, 2.0), n, 64, 128, 128),
    "bicubic 2x": lambda n: layer(nn.Upsample(None, 2.0, "bicubic"), n, 3, 512, 512),
    "lower triangle": lambda n: Problem(torch.tril, f32(2 * n, 1024, 1024)),
    "one-hot": lambda n: Problem(lambda i: functional.one_hot(i, 1000), below(1000, n * 1024)),
    "matmul": lambda n: layer(nn.Linear(768, 768), n * 512, 768),
    "matmul of a long depth": lambda n: Problem(torch.mm, f32(16, n << 17), f32(n << 17, 16)),
    "matmul of tiny matrices": lambda n: Problem(torch.bmm, f32(n << 16, 4, 4), f32(n << 16, 4, 4)),
    "conv 3 x 3": lambda n: layer(nn.Conv2d(64, 64, 3, padding=1), n, 64, 56, 56),
    "conv in 32 groups": lambda n: layer(
        nn.Conv2d(256, 256, 3, padding=1, groups=32), 4 * n, 256, 28, 28
    ),
    "conv 3-D": lambda n: layer(nn.Conv3d(64, 64, 3, padding=1), n, 64, 8, 28, 28),
    "depthwise 13 x 13": lambda n: layer(
        nn.Conv2d(128, 128, 13, padding=6, groups=128), n, 128, 56, 56
    ),
    "depthwise 1-D": lambda n: layer(
        nn.Conv1d(512, 512, 31, padding=15, groups=512), 2, 512, n * 1000
    ),
    "transposed conv": lambda n: layer(nn.ConvTranspose2d(64, 32, 4, 2, 1), n, 64, 64, 64),
    "attention": lambda n: attention(64, 256, 12, n),
    "causal attention": lambda n: masked_attention(n, None),
    "attention with a bias": lambda n: masked_attention(n, f16(1, 12, 512, 512)),
    "cache update": cache_update,
    "LSTM": lambda n: layer(nn.LSTM(256, 256, bidirectional=True), n * 100, 8, 256),
    "DFT": lambda n: Problem(Operator("DFT"), f32(n * 64, 1024, 1)),
    "STFT": lambda n: Problem(
        Operator("STFT", [torch.tensor(128), torch.sin(torch.arange(512) * math.pi / 512) ** 2]),
        f32(1, n * 48000, 1),
    ),
    "QLinearConv": quantized_conv,
    "RoiAlign": roi_align,
    "unique rows": lambda n: Problem(Operator("Unique", [], {"axis": 0}), below(12, n * 2000, 3)),
}
