"""Models from PyTorch, which is optional."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grapnel._model import Model

if TYPE_CHECKING:
    import torch


class _Exported(Model):
    def __reduce__(self) -> tuple[type["_Exported"], tuple[bytes]]:
        return _Exported, (bytes(self),)


def from_torch(
    module: "torch.nn.Module",
    args: Any,
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> Model:
    """Exports a module with `torch.onnx.export`, whose arguments these are.

    A module on the meta device has no weights, and gives a model that cannot run. Any of them can
    be saved and pickled.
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
        return _Exported(path)
