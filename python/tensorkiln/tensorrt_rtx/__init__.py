"""TensorRT-RTX's Python API. `kiln exec` offers this module as `tensorrt_rtx`."""

from tensorkiln._native.trt import RTX_VERSION
from tensorkiln.tensorrt import *  # noqa: F403

__version__: str = RTX_VERSION
