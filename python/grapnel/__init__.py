"""A cost model and optimizer for neural-network graphs."""

from grapnel._capacity import capacity
from grapnel._compare import compare
from grapnel._core import Cancelled
from grapnel._core import version as __version__
from grapnel._diff import diff
from grapnel._estimator import Batches, Cost, Estimator, ModuleCost, cost
from grapnel._measure import bench, calibrate, calibrate_model
from grapnel._model import Model, Optimized, optimize
from grapnel._place import place
from grapnel._quantize import quantize
from grapnel._report import Report
from grapnel._session import Session
from grapnel._tensors import TensorSpec
from grapnel._torch import from_torch

__all__ = [
    "Batches",
    "Cancelled",
    "Cost",
    "Estimator",
    "Model",
    "ModuleCost",
    "Optimized",
    "Report",
    "Session",
    "TensorSpec",
    "__version__",
    "bench",
    "calibrate",
    "calibrate_model",
    "capacity",
    "compare",
    "cost",
    "diff",
    "from_torch",
    "optimize",
    "place",
    "quantize",
]
