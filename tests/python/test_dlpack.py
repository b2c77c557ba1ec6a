"""Host tensors of a library that a session knows only through DLPack."""

import numpy as np
import pytest
import torch
from onnx import TensorProto
from small_models import identity

from tensorkiln import Session


class Foreign:
    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()


@pytest.mark.parametrize(
    ("dtype", "element_type"),
    [
        (torch.float32, TensorProto.FLOAT),
        (torch.bfloat16, TensorProto.BFLOAT16),
        (torch.float8_e4m3fn, TensorProto.FLOAT8E4M3FN),
    ],
)
def test_every_type_of_dlpack_is_taken(tmp_path, device, dtype, element_type):
    session = Session(identity(tmp_path, [3], element_type), device=device)
    y = session.run({"x": Foreign(torch.tensor([1.5, -2, 96]).to(dtype))})["y"]
    assert y.astype(np.float32).tolist() == [1.5, -2, 96]
