"""Case folders: graph.pb, and a case.json that maps its inputs and outputs to .npy files."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

Tensors = dict[str, npt.NDArray[np.generic]]


@dataclass(frozen=True)
class Case:
    name: str
    graph: Path
    inputs: dict[str, Path]
    outputs: dict[str, Path]
    l2_tolerance: float | None = None

    @staticmethod
    def load(folder: Path) -> "Case":
        spec = json.loads((folder / "case.json").read_text())
        return Case(
            folder.name,
            folder / "graph.pb",
            {name: folder / file for name, file in spec["inputs"].items()},
            {name: folder / file for name, file in spec["outputs"].items()},
            spec.get("l2_tolerance"),
        )

    def flags(self) -> list[str]:
        feeds = [f"--feed={name}={file}" for name, file in self.inputs.items()]
        return feeds + [f"--fetch={name}" for name in self.outputs]

    def check(self, results: Tensors, runner: str) -> None:
        """A fast wrong answer must not be timed."""
        for name, file in self.outputs.items():
            want = np.load(file)
            difference = results[name] - want
            if self.l2_tolerance:
                error, limit = (
                    np.linalg.norm(difference) / np.linalg.norm(want),
                    self.l2_tolerance,
                )
            else:
                error, limit = np.abs(difference).max() / np.abs(want).max(), 1e-4
            if not error <= limit:
                raise ValueError(f"{runner} gets {self.name}'s {name} wrong by {error:.2g}")
