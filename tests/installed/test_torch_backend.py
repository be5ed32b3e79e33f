"""torch.compile(backend="grapnel"). Run these under `./dev torch`."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def runs(grapnel, monkeypatch):
    """The feeds of each of Grapnel's runs. A test fails unless there was one."""
    seen, run = [], grapnel.Session._run

    def watched(self, feeds, *args, **kwargs):
        results = run(self, feeds, *args, **kwargs)
        seen.append({name: x.data_ptr() for name, x in feeds.items()})
        return results

    monkeypatch.setattr(grapnel.Session, "_run", watched)
    torch.compiler.reset()
    torch.manual_seed(0)
    yield seen
    assert seen


def compiled(model, strict=True, **arguments):
    return torch.compile(model, backend="grapnel", options={"strict": strict}, **arguments)


def assert_close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def small_network():
    body = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)]
    return nn.Sequential(*body, nn.Flatten(), nn.Dropout(0.3), nn.Linear(72, 5))


def arithmetic(x, y, n):
    return (
        [f(x) for f in (torch.abs, torch.exp, torch.erf, torch.tanh, torch.round, torch.rsqrt)],
        [f(x) for f in (F.gelu, F.silu, F.hardswish, F.hardsigmoid, F.elu, F.softplus, F.relu6)],
        (F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2), F.mish(x), F.normalize(x)),
        (torch.add(x, y, alpha=2), 1 - x, x / n, n / 2, x**3, 2**x, x.fmod(0.3), x.clamp(min=0)),
        (n // 3, n % 3, n.fmod(3), n.div(-2, rounding_mode="trunc"), n & 6, n.clamp(-1, 2), n**2),
        (x > 0, n == 1, n < 0.5, x != y, ~(x > y) | (n > 0), (x > 0) * (y > 0), x.isnan()),
        (x.where(n > 0, 2.0), x.masked_fill(n < 0, -torch.inf), x.maximum(y), x.clamp(-y.abs())),
        (x.long(), x.bool(), x.half().float(), x.double() * y, x.bfloat16()),
    )


def reductions(x, y, n):
    holed = x.masked_fill(n == 2, torch.nan)
    return (
        (x.sum(), x.mean((0, 2)), x.amax(1, True), x.min(), x.prod(1), n.sum(-1), (n > 0).sum()),
        (x.argmax(1), holed.argmin(-1), tuple(x.max(2)), (n > 2).any(1), (n > -3).all()),
        (x.var(1), x.std(), torch.var_mean(x, 2, correction=0), x.norm(dim=1), x.logsumexp(0)),
        (x.softmax(1), x.log_softmax(-1), x.cumsum(1), (n > 0).cumsum(-1)),
    )


def movement(x, y, n):
    rows, edited = n[0, :, 0].abs() % 2, x.clone()
    edited[:, 1:3] = 7
    edited[0] += y[0]
    moved = (
        (x.permute(2, 0, 1), x[:, 1:-1, ::2], x[-1], x[..., None].expand(-1, -1, -1, 2), edited),
        (*x.permute(2, 0, 1)[1:4].unbind(), x.permute(1, 2, 0)[:, :, 1:].squeeze(-1)),
        (*x.split([1, x.shape[1] - 1], 1), *x.chunk(2, 2), x.flatten(1), x.flip(0, 2)),
        (torch.cat([x, n], 1), torch.stack([x, y]), x.repeat(2, 1, 1, 2), x.roll(2, 1), x.tril()),
        (F.pad(x, (1, 2, -1, 0), value=3), F.pad(x, (1, 1), mode="reflect"), torch.ones_like(n)),
        (
            x[rows],
            x[:, rows, rows],
            x[rows, :, -rows],
            x.gather(2, n.abs()),
            F.embedding(rows, y[0]),
        ),
        (torch.arange(x.shape[1]), torch.arange(0.5, 3, 0.7), x.new_zeros(x.shape[1], 2)),
    )
    # A bare view would stay in PyTorch.
    return [[part * 2 for part in line] for line in moved]


def layers(x, y, n):
    image, filters = x[None], y[:, :2, :3, None].expand(-1, -1, -1, 2)[:2, : x.shape[0]]
    heads, mask = torch.stack([x, y]), (n[0] @ n[1].T) > 0
    mask = mask & (torch.arange(len(mask)) != 1)[:, None]
    attend = F.scaled_dot_product_attention
    return (
        (F.linear(x, y[0], y[1, :, 0]), x @ y.mT, torch.baddbmm(x, x, y.mT @ y, alpha=0.5)),
        (F.conv2d(image, filters, padding=1), F.conv_transpose2d(image, filters, stride=2)),
        (F.conv1d(x.mT, y.mT[..., :2], dilation=2), F.interpolate(image, scale_factor=2)),
        (F.max_pool2d(image, 3, 2, 1, ceil_mode=True), F.avg_pool2d(image, 2, ceil_mode=True)),
        (F.layer_norm(x, x.shape[1:]), F.rms_norm(x, [6], y[0, 0]), F.group_norm(image, 2)),
        F.adaptive_avg_pool2d(image.contiguous(memory_format=torch.channels_last), 1) * 2,
        (F.instance_norm(image), F.interpolate(image, (7, 9), mode="bilinear")),
        (attend(heads, heads, heads, mask), attend(heads, heads, heads, is_causal=True, scale=0.3)),
        attend(heads, heads[:, :1], heads[:, 1:], enable_gqa=True),
    )


@pytest.mark.parametrize("function", [arithmetic, reductions, movement, layers])
@torch.no_grad
def test_ops_give_what_pytorch_does_at_any_size(function, runs):
    fast = compiled(function, fullgraph=True)
    for call, length in enumerate([5, 4, 7], 1):
        x, y = torch.randn(2, 2, length, 6).unbind()
        n = torch.randint(-4, 5, x.shape)
        assert_close(fast(x, y, n), function(x, y, n))
        assert len(runs) == call


@torch.no_grad
def test_tensors_pass_without_copies_and_keep_their_strides_and_aliases(runs):
    conv = nn.Conv2d(3, 4, 1)

    def function(x, counter):
        counter += 1
        y = conv(x)
        return {"y": y, "view": y[:, 0], "given": x[0], "twins": (y * 2, y * 2)}

    x, counter = torch.randn(2, 3, 5, 5).to(memory_format=torch.channels_last), torch.zeros(1)
    results = compiled(function)(x, counter)
    assert_close(results, function(x, torch.zeros(1)))
    assert x.data_ptr() in runs[0].values()
    assert results["y"].stride() == conv(x).stride()
    assert results["view"].data_ptr() == results["y"].data_ptr()
    assert results["given"].data_ptr() == x.data_ptr()
    assert results["twins"][0].data_ptr() != results["twins"][1].data_ptr()
    assert counter == 1


def sgd_step(model):
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    torch.optim.SGD(model.parameters(), 0.1).step()


CHANGES = [
    lambda model: model.load_state_dict(small_network().state_dict()),
    lambda model: model.load_state_dict(small_network().state_dict(), assign=True),
    sgd_step,
    lambda model: model[0].weight.data.mul_(2),
    lambda model: setattr(model[6].bias, "data", torch.randn(5)),
    lambda model: model[6].weight[3, 7].add_(5),
    lambda model: model[1].running_mean.add_(1),
]


@torch.no_grad
def test_weights_are_frozen_but_never_stale(runs):
    model, x = small_network().eval(), torch.randn(2, 3, 8, 8)
    fast = compiled(model)
    for change in [lambda _: None, *CHANGES]:
        change(model)
        for _ in range(10):
            assert_close(fast(x), model(x))
        assert len(runs[-1]) == 1


@torch.no_grad
def test_modules_of_one_class_have_their_own_weights_and_are_freed():
    models, x = [small_network().eval() for _ in range(2)], torch.randn(2, 3, 8, 8)
    call = compiled(lambda model: model(x))
    for index in 0, 1, 0, 1:
        assert_close(call(models[index]), models[index](x))
    weight = weakref.ref(models.pop()[0].weight)
    gc.collect()
    assert weight() is None


@torch.no_grad
def test_an_op_without_a_row_stays_in_pytorch_with_one_warning(runs):
    def function(x):
        return (x * 2).sort().values.sin().sort().values + 1

    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="aten.sort") as warned:
        assert_close(compiled(function, strict=False)(x), function(x))
    assert sum("Grapnel" in str(warning.message) for warning in warned) == 1
    assert len(runs) == 3
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"Grapnel cannot run aten\.sort"):
        compiled(function)(x)


@torch.no_grad
def test_a_graph_break_gives_two_graphs_and_a_bad_index_gives_pytorchs_error(runs):
    table = nn.Embedding(5, 3)

    def function(ids):
        y = table(ids)
        return y.exp() if y.sum() > 0 else y.sin()

    fast, ids = compiled(function), torch.tensor([1, 4])
    assert_close(fast(ids), function(ids))
    for bad in 5, -1:
        with pytest.raises(IndexError):
            fast(torch.tensor([1, bad]))
    assert_close(fast(ids), function(ids))
    assert len(runs) == 4


@torch.no_grad
def test_bf16_and_autocast_are_as_close_to_f32_as_pytorch_is():
    model, x = small_network().eval().bfloat16(), torch.randn(2, 3, 8, 8).bfloat16()
    wide = copy.deepcopy(model).float()
    exact = wide(x.float())
    with torch.autocast("cpu"):
        pairs = [(compiled(wide)(x.float()), wide(x.float()))]
    for ours, theirs in [*pairs, (compiled(model)(x), model(x))]:
        assert ours.dtype == theirs.dtype == torch.bfloat16
        assert (ours - exact).norm() <= 2 * (theirs - exact).norm()


class Tangled(nn.Module):
    """Gradients cross a graph break, and are cut in each way."""

    def __init__(self):
        super().__init__()
        self.table, self.gain = nn.Embedding(4, 8, padding_idx=0), nn.Parameter(torch.tensor(0.5))
        self.first, self.unused = nn.Linear(8, 8), nn.Linear(8, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
        self.average = nn.Buffer(torch.zeros(8))

    def forward(self, x):
        y = self.first(x.flatten(1, 2)) + self.table(torch.arange(24) % 4)
        with torch.no_grad():
            gate = self.unused(y).sigmoid()
            self.average.mul_(0.9).add_(y.mean((0, 1)), alpha=0.1)
        y = y * gate * y.cos().data + (y.round() - y).detach() - self.average
        torch._dynamo.graph_break()
        return self.block(y.relu_() * self.gain)[:, :5].amax(-1)


@pytest.mark.parametrize("make", [small_network, Tangled])
def test_an_ordinary_loop_trains_as_in_pytorch(make, runs):
    model = make()
    twin = copy.deepcopy(model)
    found = []
    for module, call in (model, compiled(model)), (twin, twin):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
        for batch in 4, 4, 3, 5:
            x = torch.randn(batch, 3, 8, 8, requires_grad=True)
            optimizer.zero_grad()
            loss = F.cross_entropy(call(x), torch.arange(batch))
            loss.backward()
            optimizer.step()
        found.append((loss, x.grad, module.state_dict()))
    assert_close(*found, tolerance=1e-4)
    assert sum(any(name.endswith(".grad") for name in feeds) for feeds in runs) >= 4


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, y):
        return y * 1

    @staticmethod
    def backward(_, dy):
        return -dy


def test_gradients_pass_through_what_stays_in_pytorch():
    def function(x):
        y = (x * x).sort().values.sin() * x
        torch._dynamo.graph_break()
        return Reversed.apply(y).sum()

    x = torch.randn(3, 4, requires_grad=True)

    def derivatives(call):
        (first,) = torch.autograd.grad(call(x), x, create_graph=True)
        return torch.autograd.grad(call(x), x), torch.autograd.grad(first.sum(), x)

    with pytest.warns(UserWarning, match="autograd.Function"):
        assert_close(derivatives(compiled(function, strict=False)), derivatives(function))
