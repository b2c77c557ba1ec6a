"""TensorRT 10's INT8 calibrators, for a program to subclass. See docs/precision.md."""

from collections.abc import Sequence
from typing import SupportsInt

from tensorkiln._native.trt import CalibrationAlgoType
from tensorkiln._trt.interfaces import Interface

Cache = bytes | bytearray | memoryview | None


class IInt8Calibrator(Interface):
    def get_algorithm(self) -> CalibrationAlgoType:
        raise self._missing("get_algorithm")

    def get_batch_size(self) -> int:
        """Not called: a batch has the inputs' own shapes, or the calibration profile's."""
        return 1

    def get_batch(self, names: list[str]) -> Sequence[SupportsInt] | None:
        """The device address of each named input, or None when there are no more batches."""
        raise self._missing("get_batch")

    def read_calibration_cache(self) -> Cache:
        return None

    def write_calibration_cache(self, cache: bytes) -> object:
        return None


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8EntropyCalibrator2(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION_2


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.LEGACY_CALIBRATION

    def get_quantile(self) -> float:
        raise self._missing("get_quantile")

    def get_regression_cutoff(self) -> float:
        """Not called: the quantile alone decides."""
        return 1.0

    def read_histogram_cache(self) -> Cache:
        return None

    def write_histogram_cache(self, cache: bytes) -> object:
        return None
