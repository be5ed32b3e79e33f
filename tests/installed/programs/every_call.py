"""Uses the calls and keywords of the Python package.

Its arguments are the example model and a scratch file.
"""

import pickle
import sys

import numpy as np

import grapnel

path, scratch = sys.argv[1:]
shapes = {"image": (4, 56, 56, 4)}
tuning = {"threads": 1, "disabled_passes": ["cse"], "optimize": True, "winograd": False}
assert grapnel.__version__.startswith("2.")
assert issubclass(grapnel.Cancelled, RuntimeError)

model = grapnel.Model(path, fetches=["output"], bind={}, signature="")
(spec,) = model.inputs
assert isinstance(spec, grapnel.TensorSpec)
assert (spec.name, spec.dtype, spec.shape) == ("image", np.float32, (None, 56, 56, 4))
assert model.outputs[0].name == "output"

cost = grapnel.cost(path, device="a100", precision="fp16", feeds=shapes, **tuning)
assert isinstance(cost, grapnel.Cost)
assert 0 < cost.low_us <= cost.time_us <= cost.high_us
assert min(cost.macs, cost.flops, cost.bytes, cost.peak_bytes, len(cost.report["nodes"])) > 0

card = pickle.loads(pickle.dumps(grapnel.Estimator("a100", precision="fp16", **tuning)))
assert card.cost(model, feeds=shapes) == cost
assert card.op("matmul", (2, 3), (5, 3), transpose_b=True).macs == 30
batches = card.batches(model)
assert isinstance(batches, grapnel.Batches)
assert batches.cost(4).macs == cost.macs
assert batches.largest(max_time_us=1e12, max_bytes=batches.cost(4).peak_bytes) == 4
assert card.memory_bytes > cost.peak_bytes

options = {"target": "cpu", "verify": True, "tolerance": 1e-4, "fix_shapes": False}
optimized = grapnel.optimize(model, scratch, **options)
assert isinstance(optimized, grapnel.Optimized)
assert optimized.report["verification"]["outcome"] == "passed"
optimized.save(scratch)

feeds = {"image": np.ones(shapes["image"], np.float32)}
session = grapnel.Session(bytes(optimized), device="cpu")
expected = grapnel.Session(model, device="reference").run(feeds)["output"]
result = np.empty_like(expected)
session.cancel()
assert session.run(feeds, out={"output": result})["output"] is result
assert (session.inputs, session.outputs[0].name) == (model.inputs, "output")
np.testing.assert_allclose(result, expected, atol=1e-4)
print("done")
