"""The parts of TensorRT's API that are plain Python. `tensorkiln.tensorrt` gathers them."""
