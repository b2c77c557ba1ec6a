"""Decoders with seeded weights, in the folders that ONNX Runtime GenAI's model builder writes."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper
from tokenizers import Tokenizer, models

CONTEXT = 32768
BLOCK = 32
MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Family:
    words: int
    width: int
    inner: int
    layers: int
    heads: int
    cached_heads: int
    head_size: int
    normalizes_heads: bool = False  # Those of the queries and the keys.

    def small(self) -> "Family":
        return replace(self, words=512, width=256, inner=512, layers=2, heads=4, cached_heads=2)


FAMILIES = {
    "llama": Family(128256, 2048, 8192, 16, 32, 8, 64),  # The sizes of Llama 3.2 1B.
    "qwen": Family(151936, 2048, 6144, 28, 16, 8, 128, normalizes_heads=True),  # Qwen3 1.7B.
    "qwen-4b": Family(151936, 2560, 9728, 36, 32, 8, 128, normalizes_heads=True),  # Not for tuning.
}


class Writer:
    """Activations are float16. The products' weights are too, or else have 4 bits."""

    def __init__(self, family: Family, is_quantized: bool, file: BinaryIO) -> None:
        self.family = family
        self.is_quantized = is_quantized
        self.file = file
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)
        self.pool = self.random.standard_normal(1_000_003, np.float32)

    def normal(self, *shape: int, scale: float = 1, mean: float = 0) -> NDArray[np.float16]:
        """Repeats a pool, since a billion fresh draws would take longer than the benchmark."""
        pool = np.roll(self.pool, self.random.integers(len(self.pool)))
        return np.resize((pool * scale + mean).astype(np.float16), shape)

    def weight(self, values: NDArray[Any]) -> str:
        tensor = TensorProto(
            name=f"w{len(self.weights)}",
            dims=values.shape,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": "weights.bin", "offset": self.file.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.file.write(values.data)
        self.weights.append(tensor)
        return tensor.name

    def integers(self, values: int | list[int]) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(onnx.numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def node(self, op: str, *inputs: str, outputs: list[str] | None = None, **more: Any) -> str:
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, inputs, outputs, **more))
        return outputs[0]

    def linear(self, x: str, depth: int, columns: int, **more: Any) -> str:
        if not self.is_quantized:
            weights = self.normal(depth, columns, scale=depth**-0.5)
            return self.node("MatMul", x, self.weight(weights), **more)
        codes = self.random.integers(256, size=(columns, depth // BLOCK, BLOCK // 2), dtype="u1")
        scales = self.normal(columns * depth // BLOCK, scale=depth**-0.5 / 4.6)
        more |= {"domain": MICROSOFT, "K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
        return self.node("MatMulNBits", x, self.weight(codes), self.weight(scales), **more)

    def norm(self, x: str, size: int) -> str:
        scale = self.weight(self.normal(size, scale=0.1, mean=1))
        return self.node("SimplifiedLayerNormalization", x, scale, epsilon=1e-5, axis=-1)

    def add_and_norm(self, x: str, term: str) -> tuple[str, str]:
        """The sum, and its norm."""
        scale = self.weight(self.normal(self.family.width, scale=0.1, mean=1))
        outputs = [f"n{len(self.nodes)}", "", "", f"s{len(self.nodes)}"]
        op = "SkipSimplifiedLayerNormalization"
        self.node(op, x, term, scale, outputs=outputs, domain=MICROSOFT, epsilon=1e-5)
        return outputs[3], outputs[0]

    def queries_keys_values(self, x: str) -> list[str]:
        family, size = self.family, self.family.head_size
        widths = [family.heads * size, family.cached_heads * size, family.cached_heads * size]
        if not family.normalizes_heads:
            return [self.linear(x, family.width, sum(widths)), "", ""]
        parts = [self.linear(x, family.width, width) for width in widths]
        for i in 0, 1:
            heads = self.norm(self.node("Reshape", parts[i], self.integers([0, -1, size])), size)
            parts[i] = self.node("Reshape", heads, self.integers([0, -1, widths[i]]))
        return parts

    def decoder(self) -> None:
        family, node = self.family, self.node
        speeds = 5e5 ** (-np.arange(0, family.head_size, 2) / family.head_size)
        angles = np.arange(CONTEXT)[:, None] * speeds
        rotary = [self.weight(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]
        seen = node("ReduceSum", "attention_mask", self.integers([1]), keepdims=0)
        last = node("Sub", seen, self.integers([1]))
        total = node("Gather", node("Shape", "attention_mask"), self.integers(1))
        lengths = [node("Cast", length, to=TensorProto.INT32) for length in (last, total)]

        x = node("Gather", self.weight(self.normal(family.words, family.width)), "input_ids")
        y = self.norm(x, family.width)
        for i in range(family.layers):
            past = [f"past_key_values.{i}.key", f"past_key_values.{i}.value"]
            y = node(
                "GroupQueryAttention",
                *self.queries_keys_values(y),
                *past,
                *lengths,
                *rotary,
                outputs=[f"a{i}", f"present.{i}.key", f"present.{i}.value"],
                domain=MICROSOFT,
                num_heads=family.heads,
                kv_num_heads=family.cached_heads,
                do_rotary=1,
            )
            x, y = self.add_and_norm(
                x, self.linear(y, family.heads * family.head_size, family.width)
            )
            gate = self.linear(y, family.width, family.inner)
            gate = node("Mul", gate, node("Sigmoid", gate))
            y = node("Mul", gate, self.linear(y, family.width, family.inner))
            x, y = self.add_and_norm(x, self.linear(y, family.inner, family.width))
        self.linear(y, family.width, family.words, outputs=["logits"])

    def model(self) -> onnx.ModelProto:
        family, port = self.family, helper.make_tensor_value_info

        def cache(role: str, length: str) -> list[onnx.ValueInfoProto]:
            shape: list[str | int] = ["batch", family.cached_heads, length, family.head_size]
            names = (
                f"{role}.{i}.{part}" for i in range(family.layers) for part in ("key", "value")
            )
            return [port(name, TensorProto.FLOAT16, shape) for name in names]

        self.decoder()
        inputs = [
            port("input_ids", TensorProto.INT64, ["batch", "new"]),
            port("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *cache("past_key_values", "past"),
        ]
        logits = port("logits", TensorProto.FLOAT16, ["batch", "new", family.words])
        outputs = [logits, *cache("present", "total")]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write_decoder(folder: Path, family: Family, is_quantized: bool) -> None:
    """It has no end token, and its tokenizer has one word."""
    with (folder / "weights.bin").open("wb") as file:
        onnx.save(Writer(family, is_quantized, file).model(), folder / "model.onnx")
    decoder = {"filename": "model.onnx", "head_size": family.head_size}
    settings = {"context_length": CONTEXT, "decoder": decoder}
    (folder / "genai_config.json").write_text(json.dumps({"model": settings}))
    Tokenizer(models.WordLevel({"?": 0}, "?")).save(str(folder / "tokenizer.json"))
