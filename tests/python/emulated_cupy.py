"""Gives a session GPU tensors on the emulator, through as much of CuPy as a session uses.

LD_LIBRARY_PATH=build/emulator python emulated_cupy.py DIFFERENCE.onnx DATA_DEPENDENT.onnx
"""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tensorkiln import Error, Session

driver = ctypes.CDLL("libcuda.so.1")
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


def make(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


class Foreign:
    """The emulator's memory can be read by the host, but its kernels can read no other."""

    def __init__(self, shape, dtype, gpu=0):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        address = make("cuMemAlloc_v2", ctypes.c_size_t(size)).value if size else 0
        memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
        self.host = np.frombuffer(memory, dtype).reshape(shape)
        self.data, self.device = SimpleNamespace(ptr=address), SimpleNamespace(id=gpu)
        self.streams = []

    @classmethod
    def of(cls, values, gpu=0):
        array = cls(values.shape, values.dtype, gpu)
        array.host[...] = values
        return array

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self.host.__dlpack__()
        ctypes.c_int.from_address(capsule_pointer(capsule, b"dltensor") + 8).value = 2  # kDLCUDA
        return capsule


class Array(Foreign):
    flags = SimpleNamespace(c_contiguous=True)


def main(difference, data_dependent):
    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", make("cuDevicePrimaryCtxRetain", 0))
    stream = make("cuStreamCreate", 1)
    cuda = SimpleNamespace(
        get_current_stream=lambda gpu: SimpleNamespace(ptr=stream.value),
        Device=contextlib.nullcontext,
    )
    sys.modules["cupy"] = SimpleNamespace(ndarray=Array, empty=Array, cuda=cuda)
    session = Session(difference, device="cuda", cuda_graphs=False)
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    left, right = Array.of(values), Array.of(3 * values)
    for inputs in {"left": left, "right": right}, {"left": left, "right": 3 * values}:
        np.testing.assert_array_equal(session.run(inputs)["difference"].host, -2 * values)

    # A capture holds only what is put on this stream without waiting, and reads the input late.
    call("cuStreamBeginCapture_v2", stream, 2)
    result = session.run({"left": left, "right": right})["difference"]
    call("cuStreamEndCapture", stream, ctypes.byref(graph := ctypes.c_void_p()))
    call("cuGraphGetNodes", graph, None, ctypes.byref(nodes := ctypes.c_size_t()))
    assert nodes.value == 1, "something was copied"
    left.host[...] = 10
    call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0)), stream)
    np.testing.assert_array_equal(result.host, 10 - 3 * values)

    # Two libraries meet on the default stream.
    foreign = Foreign.of(values)
    np.testing.assert_array_equal(
        session.run({"left": left, "right": foreign})["difference"], 10 - values
    )
    assert foreign.streams == left.streams[-1:] == [1]

    foreign.host = foreign.host[::-1]
    with pytest.raises(Error, match="'right' is not contiguous"):
        session.run({"left": left, "right": foreign})
    with pytest.raises(Error, match="'right': it is on cuda:1, but the session runs on cuda:0"):
        session.run({"left": left, "right": Array.of(values, gpu=1)})
    with pytest.raises(Error, match="'left': it is on cuda:0, but the session runs on the CPU"):
        Session(difference, device="cpu").run({"left": left, "right": right})

    inputs = {"x": Array.of(np.float32([1, 0, 2])), "shape": Array.of(np.array([2, 3]))}
    outputs = Session(data_dependent, device="cuda").run(inputs)
    assert outputs["positions"].host.tolist() == [[0, 2]]
    assert outputs["spread"].host.tolist() == [[1, 0, 2]] * 2


if __name__ == "__main__":
    main(*sys.argv[1:])
