"""The quick check that weights are as they were."""

import pytest
import torch

from tensorkiln._torch.marks import Marks


def marked(device):
    tensor = torch.ones(4, device=device)
    torch._lazy_clone(tensor)
    return tensor


@pytest.mark.parametrize(
    "change",
    [
        lambda tensor: tensor.data.add_(1),
        lambda tensor: tensor.data_ptr(),
        lambda tensor: setattr(tensor, "data", marked(tensor.device)),
        lambda tensor: tensor.untyped_storage().resize_(0),
    ],
)
def test_a_change_of_one_tensor_shows_and_a_read_does_not(device, change):
    tensors = [marked(device) for _ in range(3)]
    marks = Marks(tensors)
    assert (tensors[1] + 1).tolist() == [2] * 4
    assert marks.are_intact()
    change(tensors[1])
    assert not marks.are_intact()


def test_a_tensor_without_a_mark_is_never_vouched_for():
    tensors = [marked("cpu"), torch.ones(4)]
    assert not Marks(tensors).are_intact()
    assert Marks([]).are_intact()
