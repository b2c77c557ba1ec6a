"""TensorRT 10's Python API. `kiln exec` offers this module as `tensorrt`."""

from tensorkiln._native.trt import *  # noqa: F403
from tensorkiln._native.trt import TENSORRT_VERSION, DataType
from tensorkiln._trt.calibrators import IInt8Calibrator as IInt8Calibrator
from tensorkiln._trt.calibrators import IInt8EntropyCalibrator as IInt8EntropyCalibrator
from tensorkiln._trt.calibrators import IInt8EntropyCalibrator2 as IInt8EntropyCalibrator2
from tensorkiln._trt.calibrators import IInt8LegacyCalibrator as IInt8LegacyCalibrator
from tensorkiln._trt.calibrators import IInt8MinMaxCalibrator as IInt8MinMaxCalibrator
from tensorkiln._trt.interfaces import IAlgorithmSelector as IAlgorithmSelector
from tensorkiln._trt.interfaces import IDebugListener as IDebugListener
from tensorkiln._trt.interfaces import IErrorRecorder as IErrorRecorder
from tensorkiln._trt.interfaces import IGpuAllocator as IGpuAllocator
from tensorkiln._trt.interfaces import IGpuAsyncAllocator as IGpuAsyncAllocator
from tensorkiln._trt.interfaces import ILogger as ILogger
from tensorkiln._trt.interfaces import IOutputAllocator as IOutputAllocator
from tensorkiln._trt.interfaces import IProfiler as IProfiler
from tensorkiln._trt.interfaces import IProgressMonitor as IProgressMonitor
from tensorkiln._trt.interfaces import IStreamReader as IStreamReader
from tensorkiln._trt.interfaces import IStreamReaderV2 as IStreamReaderV2
from tensorkiln._trt.interfaces import IStreamWriter as IStreamWriter
from tensorkiln._trt.interfaces import Logger as Logger
from tensorkiln._trt.interfaces import Profiler as Profiler
from tensorkiln._trt.plugins import DimsExprs as DimsExprs
from tensorkiln._trt.plugins import DynamicPluginTensorDesc as DynamicPluginTensorDesc
from tensorkiln._trt.plugins import IPluginCapability as IPluginCapability
from tensorkiln._trt.plugins import IPluginCreatorV3One as IPluginCreatorV3One
from tensorkiln._trt.plugins import IPluginResource as IPluginResource
from tensorkiln._trt.plugins import IPluginV3 as IPluginV3
from tensorkiln._trt.plugins import IPluginV3OneBuild as IPluginV3OneBuild
from tensorkiln._trt.plugins import IPluginV3OneCore as IPluginV3OneCore
from tensorkiln._trt.plugins import IPluginV3OneRuntime as IPluginV3OneRuntime
from tensorkiln._trt.plugins import PluginField as PluginField
from tensorkiln._trt.plugins import PluginFieldCollection as PluginFieldCollection
from tensorkiln._trt.plugins import PluginTensorDesc as PluginTensorDesc
from tensorkiln._trt.values import Dims as Dims
from tensorkiln._trt.values import Dims2 as Dims2
from tensorkiln._trt.values import Dims3 as Dims3
from tensorkiln._trt.values import Dims4 as Dims4
from tensorkiln._trt.values import DimsHW as DimsHW
from tensorkiln._trt.values import ParserError as ParserError
from tensorkiln._trt.values import Permutation as Permutation
from tensorkiln._trt.values import Weights as Weights
from tensorkiln._trt.values import nptype as nptype
from tensorkiln._trt.values import volume as volume

__version__: str = TENSORRT_VERSION

IPluginV3OneBuildV2 = IPluginV3OneBuild
PluginFieldCollection_ = PluginFieldCollection

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
int8 = DataType.INT8
int32 = DataType.INT32
int64 = DataType.INT64
bool = DataType.BOOL
uint8 = DataType.UINT8
fp8 = DataType.FP8
int4 = DataType.INT4
fp4 = DataType.FP4
e8m0 = DataType.E8M0
