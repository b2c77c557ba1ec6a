"""Weights of 4 and 8 bits in blocks: those that a model brings, and those that `int4` makes."""

import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorkiln
from bench.decoders import FAMILIES, write_decoder
from bench.steps import PACKAGE

WORDS, WIDTH, BLOCK = 384, 128, 32
IDS = np.array([[3, 0, WORDS - 1], [-2, 77, 3]])
MICROSOFT = {"domain": "com.microsoft", "block_size": BLOCK}


def write(path, nodes, weights, dtype=np.float32):
    """From `ids` to `y`."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "tied",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "length"])],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(values, name) for name, values in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def quantized_model(path, form, bits, has_zeros, dtype, seed=0):
    """A table that is tied to a product. Gives its real values, and the bytes that it takes."""
    random, node = np.random.default_rng(seed), helper.make_node
    codes = random.integers(2**bits, size=(WORDS, WIDTH), dtype=np.uint8)
    zeros = random.integers(2**bits, size=(WORDS, WIDTH // BLOCK), dtype=np.uint8)
    scales = (random.uniform(0.5, 1, zeros.shape) / 2**bits).astype(dtype)
    middle = 2 ** (bits - 1) if form == "MatMulNBits" else 0
    steps = codes.astype(float) - (zeros.repeat(BLOCK, 1) if has_zeros else middle)
    parameters = ["scales", "zeros"] if has_zeros else ["scales"]
    size = (codes.size + zeros.size * has_zeros) * bits // 8 + scales.nbytes

    if form == "MatMulNBits":
        if bits == 4:
            codes, zeros = (x[:, ::2] | x[:, 1::2] << 4 for x in (codes, zeros))
        weights = {"codes": codes.reshape(WORDS, WIDTH // BLOCK, -1), "rows": np.array([WORDS, -1])}
        weights |= {"scales": scales, "zeros": zeros}
        nodes = [
            node("Reshape", ["codes", "rows"], ["table"]),
            node(
                "GatherBlockQuantized", ["table", "ids", *parameters], ["x"], bits=bits, **MICROSOFT
            ),
            node(
                form, ["x", "codes", *parameters], ["y"], K=WIDTH, N=WORDS, bits=bits, **MICROSOFT
            ),
        ]
    else:
        stored = helper.tensor_dtype_to_np_dtype(
            TensorProto.UINT4 if bits == 4 else TensorProto.UINT8
        )
        weights = {"codes": codes.astype(stored), "scales": scales, "zeros": zeros.astype(stored)}
        nodes = [
            node("DequantizeLinear", ["codes", *parameters], ["table"], axis=1, block_size=BLOCK),
            node("Gather", ["table", "ids"], ["x"]),
            node("Transpose", ["table"], ["w"]),
            node("MatMul", ["x", "w"], ["y"]),
        ]
        if form == "DequantizeLinear of columns":
            weights |= {f"{name}'": values.T for name, values in weights.items()}
            inputs = [f"{name}'" for name in ("codes", *parameters)]
            nodes[2] = node("DequantizeLinear", inputs, ["w"], axis=0, block_size=BLOCK)
    write(path, nodes, weights, dtype)
    return steps * scales.repeat(BLOCK, 1), size


FORMS = ["MatMulNBits", "DequantizeLinear of rows", "DequantizeLinear of columns"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("fp16", [False, True])
def test_quantized_weights_stay_small(tmp_path, form, bits, has_zeros, dtype, fp16):
    table, size = quantized_model(tmp_path / "model.onnx", form, bits, has_zeros, dtype)
    engine = tensorkiln.build(tmp_path / "model.onnx", fp16=fp16)
    assert len(engine) < size + 12_000
    (y,) = tensorkiln.Session(engine, device="cpu").run({"ids": IDS}).values()
    assert error(y, table[IDS] @ table.T) < (2e-3 if fp16 or dtype == np.float16 else 1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("half", [[], ["--fp16"]])
def test_the_device_finds_them(kiln, tmp_path, form, dtype, half):
    quantized_model(tmp_path / "model.onnx", form, 4, True, dtype)
    flags = ["--device", "cpu", "--shape", "ids=2x3", "--runs", 1, "--layers", *half]
    layers = kiln.succeed("bench", tmp_path / "model.onnx", *flags)
    assert "decode in registers" in layers and f"[{WORDS}, {WIDTH}]" not in layers


@pytest.mark.parametrize("form", FORMS)
def test_a_refit_replaces_packed_weights(tmp_path, form):
    quantized_model(tmp_path / "old.onnx", form, 4, True, np.float32)
    table, _ = quantized_model(tmp_path / "new.onnx", form, 4, True, np.float32, seed=1)
    session = tensorkiln.Session(tmp_path / "old.onnx", device="cpu", refit=True)
    session.run({"ids": IDS})
    session.refit(tmp_path / "new.onnx")
    assert error(session.run({"ids": IDS})["y"], table[IDS] @ table.T) < 1e-6


@pytest.mark.parametrize("accuracy_level", [0, 4])
@pytest.mark.parametrize("rows", [1, 5, 70])
def test_an_infinite_input_stays_infinite(rows, accuracy_level):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[M, 64] x) => (y) {{ y = com.microsoft.MatMulNBits<K = 64, N = 80, bits = 4,
            block_size = 32, accuracy_level = {accuracy_level}>(x, codes, scales) }}"""
    )
    codes, scales = np.full((80, 2, 16), 0xAA, np.uint8), np.ones(160, np.float32)  # All are 2.
    model.graph.initializer.extend(
        map(numpy_helper.from_array, (codes, scales), ("codes", "scales"))
    )
    x = np.ones((rows, 64), np.float32)
    x[-1, 3] = np.inf
    y = tensorkiln.Session(model, device="cpu").run({"x": x})["y"]
    np.testing.assert_allclose(y, x @ np.full((64, 80), 2.0), rtol=1e-6)


def test_accuracy_level_4_loses_no_more_than_onnx_runtime(tmp_path):
    table, _ = quantized_model(tmp_path / "model.onnx", "MatMulNBits", 4, False, np.float32)
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.node[-1].attribute.append(helper.make_attribute("accuracy_level", 4))
    # Rows of the table itself would lose next to nothing.
    model.graph.node.insert(2, helper.make_node("Sin", ["x"], ["sines"]))
    model.graph.node[-1].input[0] = "sines"
    expected = np.sin(table[IDS]) @ table.T
    (theirs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"ids": IDS})
    ours = tensorkiln.Session(tensorkiln.build(model), device="cpu").run({"ids": IDS})["y"]
    assert error(ours, expected) <= error(theirs, expected) + 1e-6


@pytest.fixture
def tied(tmp_path):
    """A float model, and its output."""
    table = np.random.default_rng(0).normal(0, 0.1, (WORDS, WIDTH)).astype(np.float32)
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["x"]),
        helper.make_node("Transpose", ["table"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"], "head"),
    ]
    return write(tmp_path / "tied.onnx", nodes, {"table": table}), table[IDS] @ table.T


@pytest.mark.parametrize("half", [{}, {"fp16": True}, {"bf16": True}])
def test_int4_stores_a_tied_table_once(tied, device, half):
    model, expected = tied
    engine = tensorkiln.build(model, int4=True, **half)
    assert len(engine) < WORDS * WIDTH * 0.8
    assert engine == tensorkiln.build(model, int4=True, **half)
    y = tensorkiln.Session(engine, device=device).run({"ids": IDS})["y"]
    assert 0.05 < error(y, expected) < 0.11


def test_the_commands_report_the_error(kiln, tied, tmp_path):
    said = kiln.succeed("build", tied[0], "--int4", "-o", tmp_path / "tied.engine")
    found = re.match(r"Quantized 1 matrix to 4 bits.* error is (\S+),.* node 'head'", said)
    assert 0.06 < float(found[1]) < 0.085
    flags = ["--int4", "--device", "cpu", "--tolerance", 0.2, *kiln.input_flags({"ids": IDS})]
    assert "with 4-bit weights on CPU" in kiln.succeed("compare", tied[0], *flags)


def test_what_int4_cannot_go_with(kiln, tied, tmp_path):
    for option in "refit", "strip":
        with pytest.raises(tensorkiln.Error, match=f"int4 cannot go with {option}"):
            tensorkiln.build(tied[0], int4=True, **{option: True})
    with pytest.raises(tensorkiln.Error, match=r"built engine.* give int4 when"):
        tensorkiln.Session(tensorkiln.build(tied[0]), int4=True)
    with pytest.raises(tensorkiln.Error, match="int4 takes no samples"):
        tensorkiln.build_from_samples(tied[0], {"ids": IDS}, int4=True, fp16=True)
    quantized_model(tmp_path / "model.onnx", FORMS[0], 4, True, np.float32)
    done = kiln.call("build", tmp_path / "model.onnx", "--int4", "-o", tmp_path / "model.engine")
    assert done.returncode == 0 and "int4 changes nothing" in done.stderr


def test_a_generator_takes_int4(tmp_path):
    write_decoder(tmp_path, FAMILIES["llama"].small(), is_quantized=False)
    said = []
    generator = tensorkiln.Generator(
        tmp_path, device="cpu", int4=True, log=lambda _, text: said.append(text)
    )
    assert any(text.startswith("Quantized") for text in said)
    assert len(generator.generate_tokens([[1, 2, 3]], max_tokens=4)[0]) == 4


def test_the_generation_benchmark_runs(package_for_children):
    pytest.importorskip("torch")
    flags = "--small --device cpu --family qwen --weights 4-bit --steps 2 --rounds 1 --cases 2x8"
    command = [sys.executable, "-m", "bench.generation", *flags.split()]
    table = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True, check=True)
    assert re.findall(r"4-bit \| +(\w[\w ]+) \|", table.stdout) == ["Tensorkiln", "ONNX Runtime"]


def gated_model(path, form, has_zeros, dtype):
    """Three products of one value, and then a gated pair."""
    random, node = np.random.default_rng(0), helper.make_node
    weights = {"table": random.standard_normal((WORDS, WIDTH)).astype(dtype)}
    nodes = [node("Gather", ["table", "ids"], ["x"])]

    def product(x, name):
        codes = random.integers(16, size=(WIDTH, WIDTH), dtype=np.uint8)
        zeros = random.integers(6, 10, size=(WIDTH, WIDTH // BLOCK), dtype=np.uint8)
        scales = (random.uniform(0.5, 1, zeros.shape) / 64).astype(dtype)
        real = (codes - zeros.repeat(BLOCK, 1).astype(dtype)) * scales.repeat(BLOCK, 1)
        if form == "MatMulNBits":
            codes, zeros = (t[:, ::2] | t[:, 1::2] << 4 for t in (codes, zeros))
            tables = [codes.reshape(WIDTH, WIDTH // BLOCK, -1), scales, zeros]
        else:
            stored = helper.tensor_dtype_to_np_dtype(TensorProto.UINT4)
            tables = [codes.T.astype(stored), scales.T, zeros.T.astype(stored)]
        tables = [real.T] if form == "float" else tables[: 2 + has_zeros]
        names = [f"{name}{i}" for i in range(len(tables))]
        weights.update(zip(names, tables, strict=True))
        if form == "MatMulNBits":
            nodes.append(node(form, [x, *names], [name], K=WIDTH, N=WIDTH, bits=4, **MICROSOFT))
            return
        if form != "float":
            nodes.append(node(form, names, [f"{name}'"], axis=0, block_size=BLOCK))
        nodes.append(node("MatMul", [x, names[0] if form == "float" else f"{name}'"], [name]))

    for name in "qkv":
        product("x", name)
    nodes.append(node("Sum", ["q", "k", "v"], ["sum"]))
    for name in "gate", "up":
        product("sum", name)
    nodes += [node("Sigmoid", ["gate"], ["open"]), node("Mul", ["open", "up"], ["y"])]
    return write(path, nodes, weights, dtype)


@pytest.mark.parametrize(
    ("form", "has_zeros", "dtype"),
    [
        ("MatMulNBits", False, np.float16),
        ("MatMulNBits", True, np.float32),
        ("DequantizeLinear", True, np.float16),
        ("float", False, np.float32),
    ],
)
def test_a_gpu_multiplies_siblings_together(kiln, emulator, tmp_path, form, has_zeros, dtype):
    model = gated_model(tmp_path / "model.onnx", form, has_zeros, dtype)
    np.save(tmp_path / "ids.npy", IDS)
    flags = ["--fp16", *(["--int4"] * (form == "float"))]
    for device in "cpu", "cuda":
        more = ["--device", device, "--output-dir", tmp_path / device]
        kiln.succeed("run", model, f"ids={tmp_path / 'ids.npy'}", *flags, *more)
    layers = kiln.succeed("inspect", model, *flags, "--device", "cuda")
    cpu, cuda = (np.load(tmp_path / device / "output_0.npy") for device in ("cpu", "cuda"))
    assert error(cuda.astype(float), cpu.astype(float)) < 3e-3
    assert layers.count("matmul") == 2 and "matmul+sigmoid+mul" in layers
    assert f"[{WIDTH}, {WIDTH}" not in layers
