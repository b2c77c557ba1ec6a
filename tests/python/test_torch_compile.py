"""`torch.compile(backend="tensorkiln")` gives what PyTorch itself gives."""

import copy
import gc
import subprocess
import sys
import tomllib
import weakref

import numpy as np
import pytest
import torch
from conftest import ROOT
from torch import nn

import tensorkiln


class Backend:
    """Compiles, and records what is said and which sessions run."""

    def __init__(self):
        self.said, self.runs, self.sessions = [], 0, weakref.WeakSet()
        self.builds = 0

    def __call__(self, model, **settings):
        options = {"log": self._log}
        return torch.compile(model, backend="tensorkiln", options=options, **settings)

    def _log(self, severity, message):
        if "PyTorch" in message:
            self.said.append(message)


@pytest.fixture
def backend(monkeypatch):
    backend, run = Backend(), tensorkiln.Session.run

    def counted(session, inputs):
        backend.runs += 1
        backend.builds += session not in backend.sessions
        backend.sessions.add(session)
        return run(session, inputs)

    monkeypatch.setattr(tensorkiln.Session, "run", counted)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield backend


def assert_close(actual, expected, tolerance=3e-3):
    """A GPU multiplies in TF32."""
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def test_the_entry_point_needs_no_import(tmp_path, monkeypatch):
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    target = points["torch_dynamo_backends"]["tensorkiln"]
    (info := tmp_path / "tensorkiln-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tensorkiln\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ntensorkiln = {target}\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT / 'build/python'}")
    program = """if True:
        import torch
        double = torch.compile(lambda x: x * 2, backend="tensorkiln")
        print(double(torch.ones(2)).tolist(), double(torch.ones(1, requires_grad=True)).tolist())"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[2.0, 2.0] [2.0]\n", done.stderr
    (line,) = [line for line in done.stderr.splitlines() if "tensorkiln" in line]
    assert "stays in PyTorch" in line and "no_grad" in line


def test_one_engine_holds_the_weights_for_all_sizes(backend, device):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())
    model.eval().to(device)
    compiled = backend(model, dynamic=True)
    for shape in (2, 3, 8, 9), (5, 3, 6, 7), (4, 3, 11, 5):
        x = torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)
        y = compiled(x)
        assert_close(y, model(x))
        assert y.stride() == model(x).stride()
    assert (backend.builds, backend.runs, backend.said) == (1, 3, [])
    assert [len(session.inputs) for session in backend.sessions] == [1]


def test_no_change_of_a_weight_is_missed(backend, device):
    model, x = nn.Linear(4, 3).to(device), torch.randn(2, 4, device=device)
    compiled = backend(model)
    changes = [
        lambda: None,
        lambda: model.weight.data_ptr(),
        lambda: model.weight.data.mul_(2),  # It leaves the version counter as it is.
        lambda: setattr(model.weight, "data", torch.randn_like(model.weight)),
        lambda: model.weight.add_(1),
        lambda: model.weight.data.neg_(),
        lambda: setattr(model, "weight", nn.Parameter(torch.randn_like(model.weight))),
        lambda: setattr(model, "bias", nn.Parameter(torch.randn_like(model.bias))),
    ]
    builds = []
    for change in changes:
        change()
        assert_close(compiled(x), model(x))
        builds.append(backend.builds)
    assert builds == [1, 1, 2, 3, 4, 4, 4, 5] and backend.runs == len(changes)


def test_a_change_reaches_every_graph_that_holds_the_weight(backend, device):
    weight, x = nn.Parameter(torch.randn(3, device=device)), torch.randn(3, device=device)
    add, multiply = backend(lambda x: x + weight), backend(lambda x: x * weight)
    for _ in range(2):
        assert_close((add(x), multiply(x)), (x + weight, x * weight))
        weight.data.add_(1)


def test_a_weight_that_moves_within_its_storage(backend, device):
    rows, x = torch.randn(2, 3, device=device), torch.randn(3, device=device)
    weight = nn.Parameter(rows[0])
    compiled = backend(lambda x: x * weight)
    for row in 0, 0, 1:
        weight.data = rows[row]
        assert_close(compiled(x), x * rows[row])


def test_a_weight_in_numpys_memory_is_read_each_time(backend):
    array = np.ones(3, np.float32)
    weight, x = nn.Parameter(torch.from_numpy(array)), torch.randn(3)
    compiled = backend(lambda x: x * weight)
    for _ in range(2):
        assert_close(compiled(x), x * weight)
        array += 1
    assert (backend.builds, backend.runs) == (1, 2)


def test_each_instance_has_an_engine_for_as_long_as_it_lives(backend, device):
    models, x = [nn.Linear(4, 3).to(device) for _ in range(2)], torch.randn(2, 4, device=device)
    compiled = backend(lambda model, x: model(x))
    for i in 0, 1, 0, 1:
        assert_close(compiled(models[i], x), models[i](x))
    assert (backend.builds, backend.runs) == (2, 4)
    models.pop()
    gc.collect()
    assert len(backend.sessions) == 1


def test_numbers_as_arguments_and_outputs(backend, device):
    def function(x, count, scale):
        return x[:count] * scale + (count - 7) // 2, x.shape[0] * 2, None

    compiled = backend(function, dynamic=True)
    for rows, count, scale in (5, 2, 0.5), (7, 3, 0.5), (6, 4, 1.5), (3, 9, 1.5):
        x = torch.randn(rows, 8, device=device)[:, ::2]
        assert_close(compiled(x, count, scale), function(x, count, scale))
    assert (backend.runs, backend.said) == (4, [])


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x, y):
        x[0].add_(1)
        self.total += x.sum(0)
        return y * self.total


def test_writes_reach_inputs_and_buffers(backend, device):
    model = Counting().to(device)
    twin, compiled = copy.deepcopy(model), backend(model)
    for overlaps in False, False, True:
        ours = torch.randn(4, 3, device=device)
        theirs, other = ours.clone(), torch.randn(2, 3, device=device)
        actual = compiled(ours[:2], ours[:2] if overlaps else other)
        expected = twin(theirs[:2], theirs[:2] if overlaps else other)
        assert_close((actual, ours, model.total), (expected, theirs, twin.total))
    assert (backend.builds, backend.runs, len(backend.said)) == (1, 2, 1)


def test_an_input_that_is_stored_at_a_varying_index(backend, device):
    def store(cache, index, value):
        cache[:, index] = value

    ours, theirs = (torch.zeros(2, 5, device=device) for _ in range(2))
    compiled = backend(store)
    for index in 1, 2, 3, -1:
        value = torch.randn(2, device=device)
        compiled(ours, index, value)
        store(theirs, index, value)
    assert_close(ours, theirs)
    assert (backend.runs, backend.said) == (4, [])


def test_outputs_share_memory_as_in_pytorch(backend, device):
    def function(x):
        y = (x + 1).relu_()
        return x.t(), y, y.chunk(2)[1], (x * 2).t(), x.topk(2)[0]

    x = torch.randn(4, 3, device=device)
    twin = x.clone()
    actual, expected = backend(function)(x), function(twin)
    for outputs in actual, expected:
        outputs[0].mul_(3)
        outputs[2].add_(5)
    assert_close((x, *actual), (twin, *expected))
    assert [each.stride() for each in actual] == [each.stride() for each in expected]
    assert (backend.runs, backend.said) == (1, [])


def test_gradients_are_pytorchs(backend, device):
    model, x = nn.Linear(4, 3).to(device), torch.randn(2, 4, device=device)
    with torch.enable_grad():
        backend(model)(x).sum().backward()
    assert_close(model.weight.grad, x.sum(0).expand(3, 4))
    assert backend.runs == 0 and len(backend.said) == 1 and "no_grad" in backend.said[0]


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4)], ids=["dropout", "norm"])
def test_training_mode_stays_in_pytorch(backend, device, layer):
    model = nn.Sequential(copy.deepcopy(layer)).to(device)
    twin, x = copy.deepcopy(model), torch.randn(8, 4, device=device)
    torch.manual_seed(1)
    actual = backend(model)(x)
    torch.manual_seed(1)
    assert_close((actual, model.state_dict()), (twin(x), twin.state_dict()))
    assert len(backend.said) == 1 and "eval()" in backend.said[0]


@torch.library.custom_op("tensorkiln_tests::halves", mutates_args=())
def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x / 2, x / -2


halves.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))


@pytest.mark.parametrize(
    ("middle", "name"), [(lambda x: halves(x)[1], "halves"), (torch.rand_like, "rand_like")]
)
def test_only_the_operator_at_fault_stays_in_pytorch(backend, device, middle, name):
    layer = nn.Linear(4, 4).to(device)

    def function(x):
        return layer(middle(layer(x)) + x).reshape(x.shape[0] * 2, 2)

    compiled = backend(function, dynamic=True)
    for rows in 3, 5, 6:
        x = torch.randn(rows, 4, device=device)
        torch.manual_seed(rows)
        actual = compiled(x)
        torch.manual_seed(rows)
        assert_close(actual, function(x))
    assert (backend.builds, backend.runs) == (2, 4)
    assert len(backend.said) == 1 and name in backend.said[0]


def test_a_graph_that_depends_on_strides_stays_in_pytorch(backend, device):
    x = torch.arange(8.0, device=device)[::2]
    assert backend(lambda x: x.as_strided((2,), (3,)) + 1)(x).tolist() == [1, 4]
    assert len(backend.said) == 1 and "as_strided" in backend.said[0]


def test_a_graph_break(backend, device):
    def function(x):
        y = x.sin()
        return y + 1 if y.sum() > 0 else y - 1

    compiled, x = backend(function), torch.rand(3, device=device)
    assert_close((compiled(x), compiled(-x)), (function(x), function(-x)))
    assert (backend.runs, backend.said) == (4, [])


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrow_floats(backend, device, dtype, autocast):
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
    stored = torch.float32 if autocast else dtype
    model, x = model.to(device, stored), torch.randn(3, 8).to(device, stored)
    with torch.autocast(device, dtype, enabled=autocast):
        assert_close(backend(model)(x), model(x), 4 * torch.finfo(dtype).eps)
    assert (backend.runs, backend.said) == (1, [])


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_pytorchs_transformers(backend, device, norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 16, activation=activation, batch_first=True, norm_first=norm_first
    )
    for parameter in layer.eval().to(device).parameters():
        parameter.normal_(std=0.3)

    def function(x, padding):
        causal = torch.ones(3, 3, dtype=torch.bool, device=device).triu(1)
        y = layer(x, causal if norm_first else None, padding)
        return layer.self_attn(y, y, y, padding, average_attn_weights=norm_first)

    x = torch.randn(2, 3, 8, device=device)
    padding = torch.tensor([[False, False, True], [False, False, False]], device=device)
    assert_close(backend(function)(x, padding), function(x, padding))
    assert backend.runs and not backend.said


def test_an_export_serves_only_the_sizes_that_it_assumed(backend, device):
    compiled = backend(lambda x: nn.functional.adaptive_avg_pool2d(x, 2), dynamic=True)
    for size in 4, 7, 4:
        x = torch.randn(1, 1, size, size, device=device)
        assert_close(compiled(x), nn.functional.adaptive_avg_pool2d(x, 2))
    assert (backend.builds, backend.runs, backend.said) == (2, 3, [])


def test_a_decoders_prefill(backend, device):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    model = transformers.LlamaForCausalLM(config).eval().to(device)
    compiled = backend(model, dynamic=True)
    for tokens in 5, 9:
        ids = torch.randint(50, (1, tokens), device=device)
        actual, expected = compiled(input_ids=ids), model(input_ids=ids)
        assert_close(actual.logits, expected.logits)
        assert_close(*(each.past_key_values.layers[0].keys for each in (actual, expected)))
    assert (backend.builds, backend.runs, backend.said) == (1, 2, [])
