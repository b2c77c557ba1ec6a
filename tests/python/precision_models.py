"""Small models that reduced precision gets wrong, each for one reason."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from small_models import port, save_model

WIDTH = 32


class Layers:
    """Nodes that are named as their results, from the input x of float32[rows, WIDTH]."""

    def __init__(self):
        self.nodes, self.weights = [], {}
        self.random = np.random.default_rng(1)

    def node(self, op_type, name, *inputs, **attributes):
        """An input is a name or an array."""
        names = []
        for given in inputs:
            names.append(given if isinstance(given, str) else f"{name}.{len(names)}")
            if not isinstance(given, str):
                self.weights[names[-1]] = np.asarray(given, np.float32)
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def matrix(self, *shape):
        return self.random.standard_normal(shape or (WIDTH, WIDTH)) / np.sqrt(WIDTH)

    def dense(self, name, x, scale=1):
        return self.node("MatMul", name, x, scale * self.matrix())

    def chain(self, name, x, length):
        for i in range(length):
            x = self.node("Tanh", f"{name}{i}.tanh", self.dense(f"{name}{i}", x))
        return x

    def feed_forward(self, x, scale=3000):
        """No weight is too large for float16, so only data shows that `wo` overflows."""
        return self.dense("wo", self.node("Relu", "relu", self.dense("wi", x, 100)), scale)

    def save(self, folder, output, shape=("rows", WIDTH), more_inputs=()):
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        inputs = [port("x", shape), *more_inputs]
        return save_model(folder / "model.onnx", self.nodes, inputs, [port(output, None)], weights)


def rows(seed, count=6, scale=1):
    values = np.random.default_rng(seed).standard_normal((count, WIDTH))
    return {"x": (scale * values).astype(np.float32)}


def overflowing(folder, scale=3000):
    """As in T5: of eight products, `wo` passes 65504, and a norm brings its sum back."""
    layers = Layers()
    x = layers.chain("before", "x", 3)
    total = layers.node("Add", "residual", x, layers.feed_forward(x, scale))
    normal = layers.node("LayerNormalization", "norm", total, np.ones(WIDTH))
    return layers.save(folder, layers.chain("after", normal, 3))


def cancelling(layers, x):
    """Two of the products are nearly equal, so their difference is mostly rounding."""
    common = 300 * layers.matrix()
    left = layers.node("MatMul", "left", x, common + layers.matrix())
    right = layers.node("MatMul", "right", x, common)
    return layers.node("Sub", "gap", left, right)


def diverging(folder):
    layers = Layers()
    gap = cancelling(layers, layers.chain("before", "x", 4))
    return layers.save(folder, layers.chain("after", gap, 4))


def overflowing_in_a_branch(folder):
    layers = Layers()
    x = layers.chain("inner", "x", 2)
    y = layers.node("LayerNormalization", "norm", layers.feed_forward(x), np.ones(WIDTH))
    then = helper.make_graph(layers.nodes, "then", [], [port(y, None)])
    other = helper.make_graph(
        [helper.make_node("Neg", ["x"], ["n"])], "else", [], [port("n", None)]
    )
    layers.nodes = []
    layers.node("If", "choice", "flag", then_branch=then, else_branch=other)
    return layers.save(folder, "choice", more_inputs=[port("flag", [], TensorProto.BOOL)])


def with_loud_features(folder):
    """Two features are 60 times the rest, and matter no more, as in a transformer."""
    layers = Layers()
    loudness = np.where(np.arange(WIDTH) < 2, 60, 1)
    loud = layers.node("Mul", "loud", layers.chain("before", "x", 1), loudness)
    return layers.save(
        folder, layers.node("MatMul", "y", loud, layers.matrix() / loudness[:, None])
    )


def residual_block(folder):
    """Its stem has three channels, which 8-bit tensor cores cannot take."""
    layers = Layers()

    def conv(name, x, channels):
        filters = layers.matrix(16, channels, 3, 3) / 2
        return layers.node("Conv", name, x, filters, layers.matrix(16), pads=[1] * 4)

    x = layers.node("Relu", "stem.relu", conv("stem", "x", 3))
    branch = conv("second", layers.node("Relu", "relu", conv("first", x, 16)), 16)
    return layers.save(folder, layers.node("Add", "sum", branch, x), shape=("n", 3, 6, 6))
