"""An open inference engine with TensorRT's API."""

from tensorkiln._error import Error as Error
from tensorkiln._generation.generator import Generator as Generator
from tensorkiln._generation.generator import Sampling as Sampling
from tensorkiln._native import load_plugins as load_plugins
from tensorkiln._native import version as version
from tensorkiln._options import Options as Options
from tensorkiln._session import Session as Session
from tensorkiln._session import TensorInfo as TensorInfo
from tensorkiln._session import build as build
from tensorkiln.analysis import build_from_samples as build_from_samples
from tensorkiln.analysis import compare as compare
from tensorkiln.tensorrt import *  # noqa: F403

# TensorRT's, by which programs choose their code. `version()` gives Tensorkiln's own.
from tensorkiln.tensorrt import __version__ as __version__
