"""Caches that a run updates in place, and outputs in the caller's tensors."""

import ctypes
import mmap

import numpy as np
import onnx
import pytest
import torch

from tensorkiln import Error, Session

HEADS, GROUPS, SIZE = 4, 2, 16
CAPACITY = 4096
OPSETS = '<ir_version: 11, opset_import: ["": 24, "com.microsoft": 1]>'
PORTS = """(TYPE[1, new, 64] q, TYPE[1, new, 32] k, TYPE[1, new, 32] v, int64[1] start,
    TYPE[1, 2, slots, 16] keys, TYPE[1, 2, slots, 16] values) => (y, all_keys, all_values)"""
LENGTH = "count = Shape<start = 1, end = 2>(q) length = Add(start, count)"
MODELS = {
    "GroupQueryAttention": f"""{LENGTH} one = Constant<value_int = 1>() last = Sub(length, one)
        last32 = Cast<to = 6>(last) slots = Shape<start = 2, end = 3>(keys)
        total = Cast<to = 6>(slots)
        y, all_keys, all_values = com.microsoft.GroupQueryAttention<num_heads = 4,
            kv_num_heads = 2>(q, k, v, keys, values, last32, total)""",
    "TensorScatter": f"""{LENGTH} split = Constant<value_ints = [1, 0, -1, 16]>()
        q4 = Reshape(q, split) k4 = Reshape(k, split) v4 = Reshape(v, split)
        qt = Transpose<perm = [0, 2, 1, 3]>(q4) kt = Transpose<perm = [0, 2, 1, 3]>(k4)
        vt = Transpose<perm = [0, 2, 1, 3]>(v4)
        all_keys = TensorScatter(keys, kt, start) all_values = TensorScatter(values, vt, start)
        heads = Attention<is_causal = 1>(qt, all_keys, all_values, "", "", "", length)
        rows = Transpose<perm = [0, 2, 1, 3]>(heads) joined = Constant<value_ints = [1, 0, -1]>()
        y = Reshape(rows, joined)""",
}


def model(text):
    return onnx.parser.parse_model(f"{OPSETS} g {text}")


def decoder(kind, dtype, device="cpu", **options):
    ports = PORTS.replace("TYPE", "float" if dtype == np.float32 else "float16")
    return Session(model(f"{ports} {{ {MODELS[kind]} }}"), device=device, tf32=False, **options)


def tokens(dtype):
    random = np.random.default_rng(0)
    return [random.normal(size=(1, 12, n * SIZE)).astype(dtype) for n in (HEADS, GROUPS, GROUPS)]


def by_head(x):
    return x.reshape(x.shape[1], -1, SIZE).transpose(1, 0, 2)


def causal_attention(q, k, v):
    q, k, v = (by_head(x).astype(float) for x in (q, k, v))
    k, v = (np.repeat(x, HEADS // GROUPS, axis=0) for x in (k, v))
    weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) / np.sqrt(SIZE)))
    return (weights @ v / weights.sum(-1, keepdims=True)).transpose(1, 0, 2).reshape(1, -1, 64)


def guarded_cache(dtype):
    """Only the first page of each head can be read or written."""
    head = CAPACITY * SIZE * np.dtype(dtype).itemsize
    cache = np.frombuffer(mmap.mmap(-1, GROUPS * head), dtype).reshape(1, GROUPS, CAPACITY, SIZE)
    cache.fill(np.nan)
    for group in range(GROUPS):
        tail = ctypes.c_void_p(cache.ctypes.data + group * head + mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(tail, ctypes.c_size_t(head - mmap.PAGESIZE), 0) == 0
    return cache


def decode(session, qkv, keys, values, convert=np.asarray):
    """A prompt, some tokens at once, and then one at a time."""
    rows = []
    for start, end in (0, 7), (7, 10), (10, 11), (11, 12):
        feed = {name: convert(x[:, start:end]) for name, x in zip("qkv", qkv, strict=True)}
        feed |= {"start": convert(np.array([start])), "keys": keys, "values": values}
        outputs = session.run(feed, into={"all_keys": keys, "all_values": values})
        assert outputs["all_keys"] is keys
        rows.append(torch.as_tensor(outputs["y"]).cpu().numpy())
    return np.concatenate(rows, axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kind", MODELS)
def test_the_unused_part_of_a_cache_is_never_touched(kind, dtype):
    qkv, keys, values = tokens(dtype), guarded_cache(dtype), guarded_cache(dtype)
    found = decode(decoder(kind, dtype), qkv, keys, values)
    tolerance = 1e-5 if dtype == np.float32 else 2e-3
    np.testing.assert_allclose(found, causal_attention(*qkv), atol=tolerance)
    for cache, entries in (keys, qkv[1]), (values, qkv[2]):
        np.testing.assert_array_equal(cache[0, :, :12].copy(), by_head(entries))
        assert np.isnan(cache[0, :, 12].copy()).all()


@pytest.mark.parametrize("kind", MODELS)
def test_a_cache_in_pytorch_tensors(kind, device):
    qkv = tokens(np.float16)
    keys, values = torch.full((2, 1, GROUPS, 300, SIZE), np.nan, dtype=torch.half, device=device)
    session = decoder(kind, np.float16, device)
    found = decode(session, qkv, keys, values, lambda x: torch.tensor(x, device=device))
    np.testing.assert_allclose(found, causal_attention(*qkv), atol=4e-3)
    np.testing.assert_array_equal(values[0, :, :12].cpu(), by_head(qkv[2]))


@pytest.mark.parametrize("kind", MODELS)
def test_large_values_in_unused_slots_are_no_overflow(kind, device):
    messages = []
    session = decoder(kind, np.float32, device, fp16=True, log=lambda *said: messages.append(said))
    qkv, (keys, values) = tokens(np.float32), np.full((2, 1, GROUPS, 20, SIZE), 1e30, np.float32)
    np.testing.assert_allclose(
        decode(session, qkv, keys, values), causal_attention(*qkv), atol=4e-3
    )
    assert [text for severity, text in messages if severity == "warning"] == []


@pytest.fixture
def shuffler(device):
    text = """(float[n, n] x) => (y, z, found) {
        y = Transpose(x) z = MatMul(x, x) found = NonZero(x) }"""
    return Session(model(text), device=device, tf32=False)


def test_an_output_may_replace_any_input(shuffler):
    x = np.arange(-800, 800, dtype=np.float32).reshape(40, 40) % 7
    old, found = x.copy(), np.empty((2, np.count_nonzero(x)), np.int64)
    outputs = shuffler.run({"x": x}, into={"y": x, "found": found})
    assert list(outputs) == ["y", "z", "found"]
    np.testing.assert_array_equal(x, old.T)
    np.testing.assert_array_equal(outputs["z"], old @ old)
    np.testing.assert_array_equal(found, np.nonzero(old))


def test_a_cache_that_something_else_reads_is_read_as_it_was():
    text = """(float[1, 4, 2] cache, float[1, 1, 2] entry) => (updated, change) {
        updated = TensorScatter(cache, entry) change = Sub(updated, cache) }"""
    cache = np.ones((1, 4, 2), np.float32)
    feed = {"cache": cache, "entry": [[[3, 5]]]}
    outputs = Session(model(text), device="cpu").run(feed, into={"updated": cache})
    assert cache.tolist() == [[[3, 5], [1, 1], [1, 1], [1, 1]]]
    assert outputs["change"].tolist() == [[[2, 4], [0, 0], [0, 0], [0, 0]]]


def test_tensors_that_cannot_take_an_output(shuffler):
    x, room = np.ones((2, 2), np.float32), np.zeros((3, 2), np.float32)
    for into, message in [
        ({"w": room}, "there is no output 'w'"),
        ({"y": room}, r"output 'y' has the shape \[2, 2\], but the tensor for it has \[3, 2\]"),
        ({"y": np.zeros((2, 2))}, "it is float64, but the output is float32"),
        ({"y": room[::2]}, "contiguous and writable"),
        ({"y": np.broadcast_to(room[:2], (2, 2))}, "contiguous and writable"),
        ({"y": torch.zeros(2, 2)}, "of the inputs' library"),
        ({"y": [[0, 0], [0, 0]]}, "output 'y': list is not"),
        ({"y": room[:2], "z": room[1:]}, "outputs 'y' and 'z' overlap"),
    ]:
        with pytest.raises(Error, match=message):
            shuffler.run({"x": x}, into=into)
    assert not room.any()
