"""What test_card_tensors.py runs, in a process of its own."""

import numpy as np
import onnx
import pytest

import grapnel


class OnCard:
    """An array that says it is in managed memory."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return 13, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__()


MODEL = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    g (float[2,3] state, int64[N] ids, float[M] sized)
    => (float[2,3] next, float[N,3] rows, int64[1] size) {
        next = Add(state, state) rows = Gather(next, ids) size = Shape(sized) }""")
session = grapnel.Session(MODEL, device="cuda")
start = np.arange(6, dtype="f").reshape(2, 3)
state, rows, size = OnCard(start.copy()), OnCard(np.zeros((1, 3), "f")), OnCard(np.zeros(1, "i8"))
feeds = {"state": state, "ids": [1], "sized": OnCard(np.zeros(5, "f"))}
session.run_on_card(feeds, {"next": state})
session.run_on_card(feeds, {"next": state}, stream=7)
session.run_on_card(feeds | {"ids": OnCard(np.array([-1]))}, {"rows": rows, "size": size})
np.testing.assert_array_equal(state.array, 4 * start)
np.testing.assert_array_equal(rows.array, 8 * start[1:])
assert size.array == 5
assert state.streams == [1, 1, 7, 7, 1]

for changed, out, message in [
    ({}, {"next": start}, "'next' is not on the card"),
    ({}, {"next": rows}, r"is f32\[2,3\], but is given f32\[1,3\]"),
    ({}, {"nest": state}, "'nest' is not among the outputs"),
    ({"state": OnCard(start.astype("f2"))}, {}, "but is given f16"),
    ({"state": OnCard(start.astype("c8"))}, {}, "but is given unknown"),
    ({"state": OnCard(start.reshape(3, 2).T)}, {}, "'state' must be dense"),
    ({"ids": OnCard(np.array([2]))}, {}, "outside an axis of 2"),
]:
    with pytest.raises(ValueError, match=message):
        session.run_on_card(feeds | changed, out)
with pytest.raises(ValueError, match="the device cuda"):
    grapnel.Session(MODEL).run_on_card(feeds, {})
