"""Case folders: graph.pb, and a case.json that maps its inputs and outputs to .npy files."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

Tensors = dict[str, npt.NDArray[np.generic]]
TOLERANCES = {"fp32": 1e-4, "bf16": 0.2}


@dataclass(frozen=True)
class Case:
    name: str
    graph: Path
    inputs: dict[str, Path]
    outputs: dict[str, Path]
    l2_tolerance: float | None = None

    @property
    def folder(self) -> Path:
        return self.graph.parent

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

    def repeated(self, batch: int, folder: Path) -> "Case":
        """The same case on a batch of copies, saved in `folder`."""
        (folder / "graph.pb").symlink_to(self.graph.resolve())
        spec = {}
        for role, files in (("inputs", self.inputs), ("outputs", self.outputs)):
            spec[role] = {name: f"{role}{index}.npy" for index, name in enumerate(files)}
            for name, file in files.items():
                np.save(folder / spec[role][name], np.concatenate([np.load(file)] * batch))
        (folder / "case.json").write_text(json.dumps(spec))
        return replace(Case.load(folder), name=self.name)

    def check(self, results: Tensors, runner: str, precision: str = "fp32") -> float:
        """Gives the largest error. A fast wrong answer must not be timed."""
        errors = []
        for name, file in self.outputs.items():
            want = np.load(file)
            size = np.linalg.norm if self.l2_tolerance else lambda x: np.abs(x).max()
            errors.append(float(size(results[name] - want) / size(want)))
            if not errors[-1] <= (self.l2_tolerance or TOLERANCES[precision]):
                raise ValueError(f"{runner} gets {self.name}'s {name} wrong by {errors[-1]:.2g}")
        return max(errors)


def find_cases(folder: Path) -> list[Case]:
    return [Case.load(spec.parent) for spec in sorted(folder.rglob("case.json"))]


def tensor_name(name: str) -> str:
    return name if ":" in name else name + ":0"
