"""An open inference engine with TensorRT's API."""

from tensorkiln._error import Error as Error
from tensorkiln._native import version as version
from tensorkiln._options import Options as Options
from tensorkiln._session import Session as Session
from tensorkiln._session import TensorInfo as TensorInfo
from tensorkiln._session import build as build
