"""Models from PyTorch, which is optional."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grapnel._model import Model, opened

if TYPE_CHECKING:
    import torch


class _Exported(Model):
    def __init__(self, path: Path, price_only: bool) -> None:
        self._native = opened(path, {}, price_only)[0]


def from_torch(
    module: "torch.nn.Module",
    args: Any,
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> Model:
    """Exports a module with `torch.onnx.export`, whose arguments these are.

    A module on the meta device has no weights, and gives a model that can only be priced.
    """
    try:
        from grapnel import _torch_export
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"from_torch needs {error.name}; install grapnel[torch]", name=error.name
        ) from error
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.onnx")
        _torch_export.export(module, args, dict(kwargs or {}), dynamic_shapes, path)
        return _Exported(path, price_only=not _torch_export.has_weights(module))
