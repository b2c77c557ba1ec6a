"""Small models as ONNX Runtime's optimizers and quantizers leave them."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from graph_cases import runtime

from bench.accuracy import relative_error


def diffusion_unet():
    """One level of Stable Diffusion's: a residual block, then attention and a gated layer."""
    import torch
    from torch import nn
    from torch.nn.functional import gelu, interpolate, scaled_dot_product_attention, silu

    from bench.architectures import Model

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Conv2d(4, 64, 3, 2, 1)
            self.norms = nn.ModuleList(nn.GroupNorm(32, 64) for _ in range(3))
            self.convs = nn.ModuleList(nn.Conv2d(64, 64, 3, padding=1) for _ in range(2))
            self.time = nn.Linear(8, 64)
            self.qkv = nn.Linear(64, 192)
            self.norm = nn.LayerNorm(64)
            self.widen, self.narrow = nn.Linear(64, 256), nn.Linear(128, 64)
            self.up = nn.Conv2d(68, 4, 3, padding=1)

        def forward(self, sample, time):
            x = self.down(sample)
            y = self.convs[0](silu(self.norms[0](x))) + self.time(silu(time))[:, :, None, None]
            x = x + self.convs[1](silu(self.norms[1](y)))
            tokens = self.norms[2](x).flatten(2).transpose(1, 2)
            heads = self.qkv(tokens)[:, None].chunk(3, -1)
            tokens = tokens + scaled_dot_product_attention(*heads)[:, 0]
            value, gate = self.widen(self.norm(tokens)).chunk(2, -1)
            x = x + (tokens + self.narrow(value * gelu(gate))).transpose(1, 2).reshape(x.shape)
            return (self.up(torch.cat([interpolate(x, scale_factor=2), sample], 1)),)

    torch.manual_seed(0)
    return Model(
        module=UNet().eval(),
        inputs=lambda batch: {"sample": torch.randn(batch, 4, 8, 8), "time": torch.randn(batch, 8)},
        dynamic_axes={"sample": {0: "batch"}, "time": {0: "batch"}},
        outputs=["noise"],
    )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    import torch

    from bench import architectures
    from bench.export import export
    from bench.model import SMALL

    @functools.cache
    def make(name):
        is_own = name == "unet"
        model = diffusion_unet() if is_own else architectures.create(name, SMALL)
        path = tmp_path_factory.mktemp(name) / "model.onnx"
        export(model, "script", path)
        torch.manual_seed(1)
        return path, {key: tensor.numpy() for key, tensor in model.inputs(3).items()}

    return make


def graph_optimizer(name, source, target, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def transformer_optimizer(name, source, target, feed):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), name, opt_level=0).save_model_to_file(str(target))


def dynamic_quantizer(name, source, target, feed):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(source, target, weight_type=QuantType.QUInt8)


def static_quantizer(name, source, target, feed, form="QDQ"):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([feed])

        def get_next(self):
            return next(self.batches, None)

    unsigned = quantization.QuantType.QUInt8
    form = quantization.QuantFormat[form]
    quantization.quantize_static(
        source, target, Reader(), form, activation_type=unsigned, weight_type=unsigned
    )


def operator_quantizer(*arguments):
    static_quantizer(*arguments, form="QOperator")


def expected_of(original, changed, feed):
    try:
        return runtime(onnx.load(changed))(feed)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        return runtime(onnx.load(original))(feed)


@pytest.mark.parametrize(
    ("name", "tool"),
    [("bert", transformer_optimizer), ("unet", transformer_optimizer)]
    + [
        (name, tool)
        for name in ("bert", "resnet50", "unet")
        for tool in (graph_optimizer, dynamic_quantizer, static_quantizer, operator_quantizer)
    ],
)
def test_matches_onnx_runtime(kiln, device, exported, tmp_path, name, tool):
    source, feed = exported(name)
    target = tmp_path / "changed.onnx"
    tool(name, source, target, feed)
    kinds = [{node.op_type for node in onnx.load(path).graph.node} for path in (source, target)]
    assert kinds[1] - kinds[0], "the tool wrote nothing new"
    expected = expected_of(source, target, feed)
    # A tie that rounds the other way spreads, but stays below what quantizing itself changes.
    allowed = max(1e-4, relative_error(expected, runtime(onnx.load(source))(feed)))
    actual = kiln.run(target, feed, "--device", device, "--no-tf32")
    assert all(np.isfinite(x).all() for x in actual)
    assert relative_error(actual, expected) <= allowed
