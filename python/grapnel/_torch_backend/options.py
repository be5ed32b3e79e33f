"""What `torch.compile(options=...)` may say."""

import dataclasses
import warnings


@dataclasses.dataclass(frozen=True)
class Options:
    strict: bool = False  # What would stay in PyTorch is an error.
    freeze: bool = True  # Weights that do not change are folded and packed.
    threads: int | None = None  # By default, PyTorch's number.
    precision: str | None = None  # By default, bf16 if the graph and the processor have that.

    def leave_to_pytorch(self, what: str) -> None:
        if self.strict:
            raise NotImplementedError(f"Grapnel cannot run {what}")
        warnings.warn(f"Grapnel leaves to PyTorch: {what}", stacklevel=2)
