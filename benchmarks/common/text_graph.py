"""Writes small text GraphDefs without TensorFlow. Weights are .npy files that `--bind` reads."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Attribute = str | float | bool | Sequence[int]
_TYPES = {"float32": "DT_FLOAT", "float16": "DT_HALF", "int32": "DT_INT32"}


def _attribute(value: Attribute) -> str:
    if isinstance(value, str):
        return f"type: {value}" if value.startswith("DT_") else f's: "{value}"'
    if isinstance(value, bool):
        return f"b: {str(value).lower()}"
    return f"f: {value}" if isinstance(value, float | int) else f"list {{ i: {list(value)} }}"


class TextGraph:
    def __init__(self, folder: Path, dtype: str = "float32") -> None:
        self.folder, self.dtype = folder, dtype
        self._lines: list[str] = []
        self._flags: list[str] = []

    def _add(self, op: str, inputs: Sequence[str], attributes: dict[str, str]) -> str:
        name = f"n{len(self._lines)}"
        fields = [f'input: "{source}"' for source in inputs]
        fields += [
            f'attr {{ key: "{key}" value {{ {text} }} }}' for key, text in attributes.items()
        ]
        self._lines.append(f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}')
        return name

    def op(self, op: str, *inputs: str, **attributes: Attribute) -> str:
        typed = {"T": _TYPES[self.dtype], **attributes}
        return self._add(op, inputs, {key: _attribute(value) for key, value in typed.items()})

    def input(self, shape: Sequence[int], dtype: str | None = None) -> str:
        dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
        element = _attribute(_TYPES[dtype or self.dtype])
        return self._add("Placeholder", [], {"dtype": element, "shape": f"shape {{ {dims} }}"})

    def constant(self, values: npt.ArrayLike, dtype: str | None = None) -> str:
        array = np.ascontiguousarray(values, dtype or self.dtype)
        name = self.input(array.shape, dtype)
        np.save(self.folder / f"{name}.npy", array)
        self._flags.append(f"--bind={name}={self.folder / name}.npy")
        return name

    def convolution(
        self, op: str, *inputs: str, strides: Sequence[int], pads: Sequence[int]
    ) -> str:
        """`strides` and `pads` are for rows and columns."""
        margins = [0, 0, pads[0], pads[0], pads[1], pads[1], 0, 0]
        return self.op(
            op, *inputs, strides=[1, *strides, 1], padding="EXPLICIT", explicit_paddings=margins
        )

    def arguments(self) -> list[str]:
        """Writes the graph, and gives the words that name it on a command line."""
        (self.folder / "graph.pbtxt").write_text("\n".join(self._lines))
        return [str(self.folder / "graph.pbtxt"), *self._flags]


def report(command: Sequence[str | Path], timeout: float | None = None, quiet: bool = False) -> Any:
    """What a `grapnel` command prints with --json."""
    done = subprocess.run(
        [*command, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if quiet else None,
        check=True,
        timeout=timeout,
    )
    return json.loads(done.stdout)
