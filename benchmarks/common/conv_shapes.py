"""Two-dimensional convolution shapes, in DeepBench's columns."""

import csv
import random
from pathlib import Path
from typing import NamedTuple


class ConvShape(NamedTuple):
    n: int
    c: int
    h: int
    w: int
    k: int
    r: int
    s: int
    pad_h: int
    pad_w: int
    stride_h: int
    stride_w: int

    @property
    def image(self) -> list[int]:
        return [self.n, self.h, self.w, self.c]

    @property
    def filter(self) -> list[int]:
        return [self.r, self.s, self.c, self.k]

    @property
    def output(self) -> list[int]:
        rows = (self.h + 2 * self.pad_h - self.r) // self.stride_h + 1
        return [self.n, rows, (self.w + 2 * self.pad_w - self.s) // self.stride_w + 1, self.k]

    @property
    def flops(self) -> int:
        _, rows, columns, _ = self.output
        return 2 * self.n * rows * columns * self.k * self.r * self.s * self.c


def read_shapes(path: Path) -> list[ConvShape]:
    """Without repeats."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        return list({ConvShape(*(int(row[key]) for key in ConvShape._fields)): 0 for row in rows})


def random_shape(draw: random.Random, most_flops: float) -> ConvShape:
    """Like a layer of an image network: the fewer its pixels, the more its channels."""
    while True:
        side, taps = round(2 ** draw.uniform(2.8, 7)), draw.choice([1, 1, 3, 3, 3, 5, 7])
        c, k = (8 * max(1, round(2 ** draw.uniform(7, 11) / side)) for _ in range(2))
        n, stride = draw.choice([1, 2, 4, 8, 16, 32, 64]), draw.choice([1, 1, 1, 2])
        shape = ConvShape(n, c, side, side, k, taps, taps, taps // 2, taps // 2, stride, stride)
        if shape.flops <= most_flops and n * side * side * max(c, k) <= 1 << 24:
            return shape
