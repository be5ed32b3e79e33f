"""Just enough of ONNX's wire format to write a model, so that no other package is needed."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

OPSET = 23
ELEMENT_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}

# A field's number and its value. A list repeats the field, and bytes may be a message.
Field = tuple[int, Any]


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def _message(*fields: Field) -> bytes:
    parts = []
    for number, values in fields:
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, int):
                parts += [_varint(number << 3), _varint(value)]
            elif isinstance(value, float):
                parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
            else:
                data = value.encode() if isinstance(value, str) else value
                parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def _entries(pairs: Mapping[str, object]) -> list[bytes]:
    return [_message((1, key), (2, str(value))) for key, value in pairs.items()]


def _attribute(name: str, value: Any) -> bytes:
    kinds = [(float, 2, 1), (int, 3, 2), (str, 4, 3), (Sequence, 8, 7)]
    field, kind = next((field, kind) for type_, field, kind in kinds if isinstance(value, type_))
    return _message((1, name), (field, value), (20, kind))


def node(
    op: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    attributes: Mapping[str, Any],
    notes: Mapping[str, str],
) -> bytes:
    listed = [_attribute(name, value) for name, value in attributes.items()]
    return _message(
        (1, inputs), (2, outputs), (3, outputs[0]), (4, op), (5, listed), (9, _entries(notes))
    )


def tensor(
    name: str,
    dtype: torch.dtype,
    shape: Iterable[int],
    data: bytes | Mapping[str, object],
    is_trained: bool = False,
) -> bytes:
    """`data` is its bytes, or else where they lie."""
    stored = [(9, data)] if isinstance(data, bytes) else [(13, _entries(data)), (14, 1)]
    notes = _entries({"grapnel.trained": "true" if is_trained else "false"})
    return _message((1, list(shape)), (2, ELEMENT_TYPES[dtype]), (8, name), *stored, (16, notes))


def declaration(name: str, dtype: torch.dtype, shape: Iterable[object] | None = None) -> bytes:
    """A size that is not an int goes by its text."""
    fields: list[Field] = [(1, ELEMENT_TYPES[dtype])]
    if shape is not None:
        sizes = [_message((1, n) if isinstance(n, int) else (2, str(n))) for n in shape]
        fields.append((2, _message((1, sizes))))
    return _message((1, name), (2, _message((1, _message(*fields)))))


def model(
    nodes: list[bytes], tensors: list[bytes], inputs: list[bytes], outputs: list[bytes]
) -> bytes:
    graph = _message((1, nodes), (2, "segment"), (5, tensors), (11, inputs), (12, outputs))
    return _message((1, 10), (7, graph), (8, _message((2, OPSET))))
