"""grapnel.from_torch. These run only where PyTorch is installed."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")


def small_network():
    nn = torch.nn
    body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    return nn.Sequential(body, nn.Flatten(), nn.Linear(8 * 6 * 6, 5), nn.Tanh()).eval()


def test_a_module_runs_as_in_pytorch_and_its_costs_roll_up(grapnel):
    module, x = small_network(), torch.randn(2, 3, 8, 8)
    model = grapnel.from_torch(module, (x,), dynamic_shapes=({0: "batch"},))
    (result,) = grapnel.Session(model).run({model.inputs[0].name: x.numpy()}).values()
    np.testing.assert_allclose(result, module(x).detach(), atol=1e-5)

    cost = grapnel.cost(model, device="a10", runtime="eager", dims={"batch": 64})
    modules = cost.by_module()
    assert modules["0"].macs == modules["0.0"].macs == 64 * 36 * 8 * 27
    assert modules["0.1"].time_us > 0
    assert modules[""].time_us == pytest.approx(cost.time_us)


def test_a_module_on_the_meta_device_is_priced_in_its_own_type(grapnel):
    with torch.device("meta"):
        layers = [torch.nn.Linear(2**16, 2**16, bias=False, dtype=torch.bfloat16) for _ in range(5)]
    x = torch.zeros(1, 2**16, dtype=torch.bfloat16)
    model = grapnel.from_torch(torch.nn.Sequential(*layers).eval(), x)
    cost = grapnel.cost(model, device="a10")
    assert cost.report["weight_bytes"] == pytest.approx(5 * 2**33, rel=1e-6)
    assert (cost.report["precision"], cost.report["fits"]) == ("bf16", False)
    with pytest.raises(ValueError, match="price"):
        grapnel.Session(model)


def test_a_split_is_priced_part_by_part(grapnel):
    class Gate(torch.nn.Module):
        def forward(self, x):
            left, right, _ = x.split([4, 4, 2], dim=-1)
            return left * right

    x = torch.randn(3, 10)
    model = grapnel.from_torch(Gate().eval(), x)
    cost = grapnel.cost(model, device="a10", runtime="eager")
    assert (cost.flops, cost.report["run"]["launches"]) == (12, 1)
    (result,) = grapnel.Session(model).run({"x": x.numpy()}).values()
    np.testing.assert_allclose(result, Gate()(x))


def test_a_module_in_training_mode_keeps_its_batch_norm_and_dropout(grapnel):
    import onnx

    module = torch.nn.Sequential(small_network(), torch.nn.Dropout()).train()
    model = grapnel.from_torch(module, torch.randn(2, 3, 8, 8))
    ops = {node.op_type for node in onnx.load_from_string(bytes(model)).graph.node}
    assert {"BatchNormalization", "Dropout"} <= ops
