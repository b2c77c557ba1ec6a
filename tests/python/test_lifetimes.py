"""The garbage collector frees an object whose callbacks refer back to it, and all that it holds."""

import gc
import weakref

import numpy as np
import pytest
from small_models import DIGITS, SEVEN

import tensorkiln as trt


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("KILN_DEVICE", "cpu")


def load(logger, allocator=None):
    runtime = trt.Runtime(logger)
    runtime.gpu_allocator = allocator
    return runtime.deserialize_cuda_engine(trt.build(DIGITS, shapes={"image": 3 * [(2, 1, 8, 8)]}))


class WithLog:
    def __init__(self):
        self.held = trt.Session(DIGITS, log=self.hear, progress=self.hear)

    def hear(self, *_):
        pass


class WithLogger(trt.ILogger):
    def __init__(self):
        self.held = load(self)
        self.context = self.held.create_execution_context()

    def log(self, severity, message):
        pass


class WithParser(WithLogger):
    def __init__(self):
        self.held = trt.Builder(self).create_network()
        self.parser = trt.OnnxParser(self.held, self)
        assert self.parser.parse_from_file(DIGITS)


class WithProfiler(trt.IProfiler):
    def __init__(self):
        self.held = load(trt.Logger()).create_execution_context()
        self.held.profiler = self


class WithOutputAllocator(trt.IOutputAllocator):
    def __init__(self):
        self.held = load(trt.Logger()).create_execution_context()
        self.held.set_output_allocator("digit", self)


@pytest.mark.parametrize(
    "kind", [WithLog, WithLogger, WithParser, WithProfiler, WithOutputAllocator]
)
def test_an_owner_of_its_callbacks_is_freed(kind):
    held = weakref.ref(kind().held)
    gc.collect()
    assert held() is None
    assert not [each for each in gc.get_objects() if type(each) is kind]


def test_a_session_keeps_its_callbacks():
    phases = []
    session = trt.Session(DIGITS, progress=lambda phase, *_: phases.append(phase))
    phases.clear()
    gc.collect()
    session.run({"image": np.load(SEVEN)})
    assert phases


def test_an_allocator_in_a_cycle_gets_its_memory_back_while_it_is_whole():
    blocks = {}

    class Allocator(trt.IGpuAllocator):
        def __init__(self):
            self.blocks = blocks
            self.context = load(trt.Logger(), self).create_execution_context()

        def allocate(self, size, alignment, flags):
            block = np.empty(size + alignment, np.uint8)
            address = -(-block.ctypes.data // alignment) * alignment
            self.blocks[address] = block
            return address

        def deallocate(self, memory):
            return self.blocks.pop(memory) is not None

    owner = Allocator()
    gc.collect()
    assert blocks
    del owner, Allocator
    gc.collect()
    assert not blocks


def test_what_is_still_in_use_survives_its_owner():
    owner = WithLogger()
    context = owner.context
    del owner
    gc.collect()
    context.__del__()
    assert context.set_input_shape("image", (2, 1, 8, 8))
    assert tuple(context.get_tensor_shape("digit")) == (2,)
