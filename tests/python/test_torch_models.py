"""`Session` and `build` take PyTorch's modules and programs."""

import pytest
import torch
from torch import nn

from tensorkiln import Error, Session, build


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(32, 16)  # Large enough to be saved beside the graph.

    def forward(self, x, scale):
        return self.layer(x).relu() * scale


def assert_agrees(session, model, rows=2):
    inputs = {"x": torch.randn(rows, 32), "scale": torch.randn(16)}
    (actual,) = session.run(inputs).values()
    torch.testing.assert_close(actual, model(**inputs), rtol=3e-3, atol=3e-3)


EXAMPLES = torch.ones(2, 32), torch.ones(16)


def test_a_module_with_dynamic_shapes(device):
    model = Scaled()
    shapes = {"x": {0: "batch"}, "scale": None}
    session = Session(model, EXAMPLES, dynamic_shapes=shapes, device=device)
    assert session.inputs[0].dimensions == ("batch", "32")
    assert_agrees(session, model, rows=5)


def test_a_module_is_built_with_keywords(device, tmp_path):
    model = Scaled()
    build(model, tmp_path / "a.engine", example_inputs={"scale": EXAMPLES[1], "x": EXAMPLES[0]})
    assert_agrees(Session(tmp_path / "a.engine", device=device), model)


def test_programs(device):
    model = Scaled().eval()
    exported = torch.export.export(model, EXAMPLES)
    assert_agrees(Session(exported, device=device), model)
    program = torch.onnx.export(exported, verbose=False)
    assert_agrees(Session(program, device=device), model)
    assert_agrees(Session(build(program), device=device), model)  # Saving left it whole.


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Dropout(), r"training mode; call eval\(\)"),
        (nn.BatchNorm1d(32), r"training mode; call eval\(\)"),
        (Function(lambda x: x.add_(1) * 2), "changes 'x' in place"),
        (Function(lambda x: torch.linalg.eigvalsh(x @ x.T)), "cannot export aten::_linalg_eigh"),
        (nn.Linear(3, 3), "cannot export the model: .*32"),
    ],
)
def test_what_an_engine_cannot_do_is_refused_in_one_line(model, message):
    with pytest.raises(Error, match=message) as caught:
        Session(model, torch.ones(2, 32))
    assert "\n" not in str(caught.value)


def test_examples_go_with_modules_only():
    with pytest.raises(TypeError, match="example_inputs="):
        Session(Scaled())
    with pytest.raises(TypeError, match="not for str"):
        Session("model.onnx", "cuda")
