"""Seeded ONNX graphs whose results depend on the order of their sums.

Each is a product with a few steps after it: masks in several spellings, residuals, constants that
cancel, norms. Its feeds hold sentinels, flat rows and columns of mixed scales.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

HIDDEN = (-1e4, -1e9, -1e30)
ROUNDER = 1.5 * 2**23  # Adding it leaves an f32 no fraction.


class RandomSums:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.feeds = [], [], {}
        self.channels = self.pick(3, 8, 17, 40)
        is_image = self.pick(False, True)
        rows = self.pick(1, 2, 9)
        self.shape = [1, self.channels, rows, 6] if is_image else [rows, self.channels]
        self.per_channel = [self.channels, 1, 1] if is_image else [self.channels]
        y = self.pick(self.product, self.product, self.product, self.count, self.values)()
        steps = (self.mask, self.mask, self.bias, self.scale, self.residual, self.cancel, self.norm)
        for _ in range(self.pick(1, 2, 3, 4)):
            y = self.pick(*steps)(y)
        last = self.pick("Identity", "Identity", "Relu", "Softmax")
        self.output = self.op(last, y, **({"axis": 1} if last == "Softmax" else {}))

    def model(self):
        def declared(name, shape):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        inputs = [declared(name, value.shape) for name, value in self.feeds.items()]
        outputs = [declared(self.output, self.shape)]
        graph = helper.make_graph(self.nodes, "sums", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def either(self, kind, a, b):
        return self.op(kind, *self.pick((a, b), (b, a)))

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, np.float32), name))
        return name

    def feed(self, value, stem="x"):
        name = f"{stem}{len(self.feeds)}"
        self.feeds[name] = np.array(value, np.float32)
        return name

    def values(self):
        x = self.rng.normal(size=self.shape)
        kind = self.pick("plain", "plain", "sentinels", "flat", "mixed")
        if kind == "sentinels":
            x[self.rng.random(self.shape) < 0.05] = self.pick(-9999, -1e9)
        elif kind == "flat":
            x[..., 0, :] = self.pick(0, 0.1, 1000.1)
        elif kind == "mixed":
            x *= 10.0 ** self.rng.integers(-3, 4, self.per_channel)
        return self.feed(x)

    def flags(self, share=0.6):
        return self.feed(self.rng.random(self.shape) < share, "mask")

    def multiply(self, x, draw):
        if len(self.shape) == 2:
            return self.op("MatMul", x, self.constant(draw([self.channels] * 2)))
        weights = draw([self.channels, self.channels, 1, self.pick(1, 3)])
        return self.op("Conv", x, self.constant(weights), auto_pad="SAME_UPPER")

    def product(self):
        spread = self.channels**-0.5
        return self.multiply(self.values(), lambda shape: self.rng.normal(0, spread, shape))

    def count(self):
        """Zero where all the flags are set, and a huge penalty for each that is not."""
        total = self.multiply(self.flags(0.98), np.ones)
        missing = self.op("Sub", self.constant(self.channels), total)
        return self.either("Mul", missing, self.constant(self.pick(-1e9, -0.3)))

    def mask(self, y):
        m, one, hidden = self.flags(), self.constant(1), self.pick(*HIDDEN)
        low, high = self.constant(hidden), self.constant(-hidden)
        kind, addend = self.pick(
            lambda: ("Add", self.either("Mul", self.op("Sub", one, m), low)),
            lambda: ("Add", self.either("Mul", self.op("Sub", m, one), high)),
            lambda: ("Sub", self.either("Mul", self.op("Sub", one, m), high)),
            lambda: ("Add", self.either("Add", self.either("Mul", m, high), low)),
        )()
        return self.either(kind, y, addend) if kind == "Add" else self.op(kind, y, addend)

    def bias(self, y):
        value = self.rng.normal(size=self.pick([], self.per_channel)) * self.pick(1, 1, 1e-8, 1e4)
        return self.either("Add", y, self.pick(self.constant, self.constant, self.feed)(value))

    def scale(self, y):
        value = self.pick(0.5, -1, 0.3, 7, self.rng.normal(size=self.per_channel))
        return self.either("Mul", y, self.constant(value))

    def residual(self, y):
        return self.either(self.pick("Add", "Sub"), y, self.values())

    def cancel(self, y):
        k = self.pick(ROUNDER, 1e5, np.where(self.rng.random(self.per_channel) < 0.3, ROUNDER, 1))
        whole = np.broadcast_to(k, self.shape)
        up, down = (self.pick(self.constant, self.feed)(self.pick(k, k, whole)) for _ in range(2))
        return self.op("Sub", self.either("Add", y, up), down)

    def norm(self, y):
        scale, offset, mean = (self.constant(self.rng.normal(size=self.channels)) for _ in range(3))
        variance = self.constant(self.rng.uniform(0.5, 2, self.channels))
        return self.op("BatchNormalization", y, scale, offset, mean, variance)
