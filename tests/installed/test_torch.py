"""grapnel.from_torch. Run these with `./dev torch -m pytest tests/installed/test_torch.py`."""

import collections
import pickle

import numpy as np
import pytest
import torch
import transformers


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


def test_a_module_on_the_meta_device_is_saved_and_pickled(grapnel, tmp_path):
    def make():
        layers = torch.nn.Conv2d(64, 64, 3), torch.nn.BatchNorm2d(64), torch.nn.ReLU()
        return torch.nn.Sequential(*layers).eval()

    x = torch.zeros(2, 64, 8, 8)
    with torch.device("meta"):
        module = make()
    model, real = grapnel.from_torch(module, x), grapnel.from_torch(make(), x)
    model.save(tmp_path / "meta.onnx")
    assert (tmp_path / "meta.onnx").stat().st_size < 20_000
    for copy in tmp_path / "meta.onnx", pickle.loads(pickle.dumps(model)):
        for options in {}, {"runtime": "eager", "precision": "fp16"}:
            expected = grapnel.cost(real, device="a10", **options).time_us
            assert grapnel.cost(copy, device="a10", **options).time_us == pytest.approx(expected)
        with pytest.raises(ValueError, match="meta device"):
            grapnel.Session(copy)
    assert grapnel.Session(pickle.loads(pickle.dumps(real))).run({"input": x})


def test_results_keep_their_names_and_tensors_pass_both_ways(grapnel):
    Pair = collections.namedtuple("Pair", "low high")

    class Named(torch.nn.Module):
        def forward(self, x):
            return {"sin": x.sin().cos(), "none": None, "bounds": [Pair(x - 1, x + 1)]}

    x = torch.randn(3, 2).bfloat16().requires_grad_()
    session = grapnel.Session(grapnel.from_torch(Named().eval(), x))
    high = torch.empty(3, 2, dtype=torch.bfloat16)
    results = session.run({"x": x}, out={"bounds.0.high": high})
    assert results["bounds.0.high"] is high
    expected = {"sin": x.sin().cos(), "bounds.0.low": x - 1, "bounds.0.high": x + 1}
    torch.testing.assert_close(results, expected)
    with pytest.raises(ValueError, match="dense"):
        session.run({"x": x}, out={"sin": high.T})


def test_a_stock_decoder_carries_its_cache_as_state(grapnel):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 30}
    config = transformers.LlamaConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)
    module, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(30, (2, 7))
    with torch.no_grad():
        expected, cache = module(ids).logits, module(ids[:, :4]).past_key_values
    model = grapnel.from_torch(module, ids[:, 4:], kwargs={"past_key_values": cache})
    session = grapnel.Session(model, state=True)
    for part in slice(0, 5), slice(5, 6), slice(6, 7):
        logits = session.run({"input_ids": ids[:1, part]})["logits"]
        torch.testing.assert_close(logits, expected[:1, part])
    assert grapnel.cost(model, dims={"batch": 3, "sequence": 1, "past": 9}).macs > 0


def test_a_stock_encoder_and_decoder_gives_and_takes_its_caches(grapnel):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = transformers.WhisperConfig(
        d_model=8,
        num_mel_bins=4,
        max_source_positions=6,
        **{f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()},
    )
    module = transformers.WhisperForConditionalGeneration(config).eval()
    first = {
        "input_features": torch.randn(1, 4, 12),
        "decoder_input_ids": torch.tensor([[1, 5, 2]]),
    }
    with torch.no_grad():
        expected = module(**first)
    results = grapnel.Session(grapnel.from_torch(module, (), kwargs=first)).run(first)
    torch.testing.assert_close(results["logits"], expected.logits)

    later = first | {"past_key_values": expected.past_key_values}
    session = grapnel.Session(grapnel.from_torch(module, (), kwargs=later))
    past = {
        n.replace("present", "past_key_values"): x for n, x in results.items() if "present" in n
    }
    torch.testing.assert_close(session.run(first | past)["logits"], module(**later).logits)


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


class Layers(torch.nn.Module):
    """A linear layer, and then `rest(self, y)`, which may use the other parts."""

    def __init__(self, rest, **parts):
        super().__init__()
        self.rest, self.linear = rest, torch.nn.Linear(4, 4, bias=False)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, target):
        y = self.rest(self, self.linear(x))
        return torch.nn.functional.mse_loss(y, target), y


def batch():
    """One row is padding."""
    x = torch.randn(8, 4) + 1
    x[2] = 0
    return x, torch.randn(8, 4)


def assert_trains_as_pytorch(grapnel, module, folder):
    x, target = batch()
    grapnel.from_torch(module, (x, target)).save(folder / "model.onnx")
    session = grapnel.Session(folder / "model.onnx", train=True, optimizer="sgd", state=True)
    first = {name: value.numpy().copy() for name, value in module.state_dict().items()}
    optimizer = torch.optim.SGD(module.parameters(), 0.05)
    for _ in range(3):
        session.run({"x": x.numpy(), "target": target.numpy(), "learning_rate": 0.05})
        optimizer.zero_grad()
        module(x, target)[0].backward()
        optimizer.step()
    state = first | session.state()
    assert state.keys() == first.keys()
    for name, value in module.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            assert np.isfinite(state[name]).all()
            np.testing.assert_allclose(state[name], value, atol=2e-5, err_msg=name, strict=True)


def with_norms():
    nn = torch.nn

    def rest(m, y):
        y = m.twice(m.twice(y).tanh()) + m.plain(y.sin()) + m.untracked(y.cos()) + m.fixed(y)
        return y + m.instances(y.reshape(2, 4, 4)).reshape(8, 4)

    module = Layers(
        rest,
        twice=nn.BatchNorm1d(4, momentum=0.3),
        plain=nn.BatchNorm1d(4, affine=False),
        untracked=nn.BatchNorm1d(4, track_running_stats=False),
        fixed=nn.BatchNorm1d(4),
        instances=nn.InstanceNorm1d(4, track_running_stats=True),
    )
    module.fixed.eval()
    return module


def with_parameters_and_buffers():
    nn = torch.nn

    def rest(m, y):
        with torch.no_grad():
            m.average.mul_(0.9).add_(y.mean(0), alpha=0.1)
        m.calls += 1
        y = y * m.gain * m.mask + m.shift - m.average + torch.tensor([1.0, 0.0, 2.0, 0.0])
        return m.spectral(y) / m.calls

    return Layers(
        rest,
        gain=nn.Parameter(torch.tensor(0.5)),
        shift=nn.Parameter(torch.randn(4), requires_grad=False),
        mask=nn.Buffer(torch.rand(4)),
        average=nn.Buffer(torch.zeros(4)),
        calls=nn.Buffer(torch.tensor(0)),
        spectral=nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
    )


def with_cut_gradients():
    def rest(m, y):
        with torch.no_grad():
            gate = y.sigmoid()
        rounded = y + (y.round() - y).detach()
        return rounded * gate * y.cos().data + m.table(torch.arange(8) % 3)

    return Layers(rest, table=torch.nn.Embedding(3, 4, padding_idx=-2))


def with_zero_norms():
    def rest(m, y):
        functional = torch.nn.functional
        lengths = y.norm(dim=1) + y.norm(3, dim=1) + y.std(1)
        lengths = lengths + functional.cosine_similarity(y, y.flip(1))
        return functional.normalize(y) + lengths[:, None]

    return Layers(rest)


def with_ties_and_rounding():
    def rest(m, y):
        tied = m.tied.max(1).values + m.tied.amin(1) + torch.maximum(m.tied[0], m.tied[1])
        rounded = torch.fake_quantize_per_tensor_affine(y, 0.01, 64, 0, 127)
        return rounded + tied + m.tied[2].clamp(0, 1) + m.tied[3].clamp_min(m.tied[3, 0])

    tied = torch.tensor([[1.0, 1, 0, 0], [1, 0, 0, 1], [0, 1, 1, 0], [2, 2, 2, 2]])
    return Layers(rest, tied=torch.nn.Parameter(tied))


@pytest.mark.parametrize(
    "make",
    [
        with_norms,
        with_parameters_and_buffers,
        with_cut_gradients,
        with_zero_norms,
        with_ties_and_rounding,
    ],
)
def test_a_saved_module_trains_as_in_pytorch(grapnel, make, tmp_path):
    torch.manual_seed(0)
    assert_trains_as_pytorch(grapnel, make(), tmp_path)


def test_a_module_on_the_meta_device_keeps_what_is_frozen(grapnel):
    with torch.device("meta"):
        module = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 2, bias=False))
    module[0].requires_grad_(False)
    cost = grapnel.cost(grapnel.from_torch(module, torch.zeros(3, 4)), train=True)
    assert cost.report["training"]["gradient_bytes"] == 4 * 8 * 2


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, y):
        return y * 1

    @staticmethod
    def backward(_, dy):
        return -dy


def clipped_in_place(_, y):
    y.detach().clamp_(-1, 1)
    return y


@pytest.mark.parametrize(
    ("rest", "why"),
    [(lambda _, y: Reversed.apply(y) + y, "ReversedBackward"), (clipped_in_place, "clamp_")],
)
def test_a_backward_pass_that_the_file_lacks_is_refused(grapnel, rest, why):
    module, (x, target) = Layers(rest), batch()
    model = grapnel.from_torch(module, (x, target))
    results = grapnel.Session(model).run({"x": x.numpy(), "target": target.numpy()})
    assert results[model.outputs[0].name] == pytest.approx(module(x, target)[0].item(), rel=1e-5)
    with pytest.raises(NotImplementedError, match=why):
        grapnel.Session(model, train=True)
