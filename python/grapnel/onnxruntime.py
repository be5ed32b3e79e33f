"""Grapnel as an execution provider of ONNX Runtime 1.24 or later."""

import json
import os
import secrets
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime

__all__ = [
    "InferenceSession",
    "LeftNode",
    "TakenNode",
    "add_provider",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
    "register",
]

Option = str | int | os.PathLike[str]
_OPTION_PREFIX = "ep.grapnelexecutionprovider."
_SCRATCH_TOKEN = secrets.token_hex(8)
_lock = threading.RLock()


def get_library_path() -> str:
    return str(Path(__file__).parent / "_native/lib/libgrapnel_onnxruntime.so")


def get_ep_name() -> str:
    return "GrapnelExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]


def register() -> list[Any]:
    """Has ONNX Runtime load the provider, unless it has already. Gives its `OrtEpDevice`s."""
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24):
        raise ImportError(f"Grapnel needs ONNX Runtime 1.24, and this is {onnxruntime.__version__}")

    def devices() -> list[Any]:
        return [x for x in onnxruntime.get_ep_devices() if x.ep_name == get_ep_name()]

    with _lock:
        if not devices():
            onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
        return devices()


def _option_in(sess_options: Any, name: str) -> str | None:
    try:
        return str(sess_options.get_session_config_entry(_OPTION_PREFIX + name))
    except RuntimeError:
        return None


def add_provider(sess_options: Any = None, **options: Option) -> Any:
    """Adds Grapnel to these `SessionOptions`, or to new ones, and gives them back.

    The options are `precision`, `profile`, `threads`, `claim` and `report`. Set
    `intra_op_num_threads` first, since `threads` is taken from it. A second call changes options.
    """
    sess_options = onnxruntime.SessionOptions() if sess_options is None else sess_options
    texts = {name: str(value) for name, value in options.items()}
    if _option_in(sess_options, "threads") is None:
        texts.setdefault("threads", str(sess_options.intra_op_num_threads))
        sess_options.add_provider_for_devices(register()[:1], texts)
    for name, text in texts.items():
        if _option_in(sess_options, name) != text:
            sess_options.add_session_config_entry(_OPTION_PREFIX + name, text)
    return sess_options


class TakenNode(NamedTuple):
    node: str
    op: str
    part: int


class LeftNode(NamedTuple):
    node: str
    op: str
    reason: str


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """ONNX Runtime's session, with Grapnel as its first provider.

    `taken` and `left` list the nodes that Grapnel runs and those that it leaves to ONNX Runtime.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        **options: Option,
    ) -> None:
        """Takes the options of `add_provider`, which it calls on `sess_options`."""
        # One path serves each time, since ONNX Runtime warns when an option changes.
        scratch = Path(tempfile.gettempdir(), f"grapnel-{os.getpid()}-{_SCRATCH_TOKEN}.json")
        report = Path(str(options.setdefault("report", scratch)))
        with _lock:
            try:
                sess_options = add_provider(sess_options, **options)
                # Otherwise an error would only be printed, and the session made without Grapnel.
                super().__init__(path_or_bytes, sess_options, enable_fallback=0)
                told = json.loads(report.read_text("utf-8"))
            finally:
                scratch.unlink(missing_ok=True)
        self.taken = [TakenNode(**entry) for entry in told["taken"]]
        self.left = [LeftNode(**entry) for entry in told["left"]]
