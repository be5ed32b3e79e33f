"""Products of integers and of packed weights, one node at a time."""

import numpy as np
import onnx
import pytest
from built_models import RANDOM, VENDOR, declared, graph, integers, model, node, real
from command import assert_close, grapnel, run
from onnx import helper
from small_models import compute, keeps_results, saved


@pytest.mark.parametrize("depth", [16, 256, 700])
def test_a_product_of_fed_integers_is_exact_and_counted_once(depth, tmp_path):
    feeds = {"a": integers(np.uint8, 2, 8, depth), "b": integers(np.uint8, 2, depth, 4)}
    feeds["a"][0], feeds["b"][0] = 255, 255
    path = saved(model([node("MatMulInteger", "a b")], feeds), tmp_path)
    assert_close(run(path, feeds, ["y"], tmp_path), [np.int32(feeds["a"]) @ np.int32(feeds["b"])])
    assert grapnel("cost", path)["macs"] == 2 * 8 * depth * 4


@pytest.mark.parametrize(
    ("first", "second"), [((4,), ()), ((), (4,)), ((1, 4), (1,)), ((4, 1), (4,)), ((), (4, 1))]
)
def test_either_scale_of_a_product_broadcasts_against_it(first, second, tmp_path):
    feeds = {"a": integers(np.uint8, 4, 4)}
    weights = {"b": integers(np.uint8, 4, 4), "s": real(*first), "t": real(*second)}
    call = node(f"{VENDOR}.MatMulIntegerToFloat", "a b s t")
    weights = {name: np.asarray(value) for name, value in weights.items()}
    keeps_results(model([call], feeds, **weights), tmp_path, feeds)


@pytest.mark.parametrize("scales", [(), (64,), (8, 4)])
@pytest.mark.parametrize(
    ("dtype", "precision"), [("f", 10), ("e", 0), ("e", 1)], ids=["asked", "implied", "wider"]
)
def test_quantizing_divides_in_its_precision(dtype, precision, scales, tmp_path):
    feeds = {"x": real(8, 64, scale=900, dtype=dtype)}
    weights = {"s": RANDOM.uniform(0.1, 0.2, scales).astype(dtype), "z": np.zeros(scales, np.int16)}
    blocks = {"block_size": 16} if len(scales) == 2 else {}
    call = node("QuantizeLinear", "x s z", precision=precision, **blocks)
    path = saved(model([call], feeds, opset=23, **weights), tmp_path)
    divided_in = "f" if precision == 1 else "e"
    each = weights["s"].repeat(16, 1) if blocks else weights["s"]
    steps = np.rint(feeds["x"].astype(divided_in) / each.astype(divided_in))
    assert_close(
        run(path, feeds, ["y"], tmp_path), [np.int16(np.clip(np.int32(steps), -32768, 32767))]
    )


def packed(depth=80, columns=48, bits=4, inputs="x w s", output="y"):
    blocks = -(-depth // 32)
    call = node(
        f"{VENDOR}.MatMulNBits", inputs, output, K=depth, N=columns, bits=bits, block_size=32
    )
    weights = {"w": integers(np.uint8, columns, blocks, 4 * bits), "s": real(columns, blocks)}
    return call, weights


@pytest.mark.parametrize(("level", "kernel"), [(0, "narrow weights"), (4, "rounded inputs")])
def test_the_accuracy_level_says_whether_inputs_may_be_rounded(level, kernel, tmp_path):
    call, weights = packed(depth=96)
    call.attribute.append(helper.make_attribute("accuracy_level", level))
    path = saved(model([call], {"x": real(2, 3, 96)}, **weights), tmp_path)
    assert [step["kernel"] for step in grapnel("cost", path)["nodes"]] == [kernel]
    assert grapnel("optimize", path, "--target=cpu", "--require-verify", "-o", tmp_path / "o")


@pytest.mark.parametrize(
    ("bits", "zeros", "groups"),
    [(bits, zeros, "none") for bits in (2, 4, 8) for zeros in ("none", "packed")]
    + [(4, "real", "none")]
    + [(4, zeros, groups) for zeros in ("none", "packed", "real") for groups in ("full", "any")],
)
def test_forms_of_block_weights(bits, zeros, groups, tmp_path):
    inputs = f"x w s {'_' if zeros == 'none' else 'z'} {'' if groups == 'none' else 'g'}"
    depth = 80 if groups == "none" else 96
    call, weights = packed(depth, bits=bits, inputs=inputs)
    if zeros != "none":
        is_real = zeros == "real"
        weights["z"] = real(48, 3) + 8 if is_real else integers(np.uint8, 48, -(-3 * bits // 8))
    if groups != "none":
        is_full = groups == "full"
        weights["g"] = np.int32(RANDOM.permutation(96) // 32 if is_full else RANDOM.choice(3, 96))
    feeds = {"x": real(2, 3, depth)}
    if zeros == "packed" and groups != "none":
        # ONNX Runtime then ignores the zero points, so it is given the same ones as reals.
        reals = np.float32(np.stack([weights["z"] & 15, weights["z"] >> 4], -1)).reshape(48, 4)
        twin = saved(model([call], feeds, **weights | {"z": reals[:, :3]}), tmp_path)
        expected = compute(twin, feeds)
        path = saved(model([call], feeds, **weights), tmp_path)
        assert_close(run(path, feeds, ["y"], tmp_path), expected)
    else:
        keeps_results(model([call], feeds, **weights), tmp_path, feeds)
    cost = grapnel("cost", tmp_path / "model.onnx")
    assert cost["macs"] == 6 * depth * 48
    if groups == "full" and zeros != "real":
        assert "narrow weights" in [row["kernel"] for row in cost["nodes"]]


@pytest.mark.parametrize("places", ["If", "Loop", "function", "Loop If function", "function If"])
def test_block_weights_in_a_body_keep_their_kernel(places, tmp_path):
    call, weights = packed(depth=64, columns=64, output="y0")
    nodes, functions = [call], []
    for level, place in enumerate(places.split()[::-1]):
        inner, outer = f"y{level}", f"y{level + 1}"
        if place == "If":
            other = graph([node("Neg", "x", f"{inner}n")], outputs=f"{inner}n")
            taken = graph(nodes, outputs=inner)
            nodes = [node("If", "go", outer, then_branch=taken, else_branch=other)]
        elif place == "Loop":
            inputs = [declared("i", np.array(0)), declared("c", np.array(True))]
            inputs.append(declared("h", real(3, 64)))
            body = graph([*nodes, node("Identity", "c", "on")], inputs, f"on {inner}")
            nodes = [node("Loop", "trips _ x", outer, body=body)]
        else:
            imports = [helper.make_opsetid("", 21), helper.make_opsetid(VENDOR, 1)]
            names = ["x", "w", "s", "go"]
            functions = [helper.make_function("ours", "F", names, [inner], nodes, imports)]
            nodes = [node("ours.F", " ".join(names), outer)]
    feeds = {"x": real(3, 64), "go": np.array(True)}
    whole = model(nodes, feeds, outer, functions=functions, trips=np.array(2), **weights)
    keeps_results(whole, tmp_path, feeds)
    assert not grapnel("cost", tmp_path / "model.onnx")["unknown"]


@pytest.mark.parametrize("fed", ["w", "z", "w z"])
def test_block_weights_may_be_fed(fed, tmp_path):
    call, weights = packed(inputs="x w s z")
    weights["z"] = integers(np.uint8, 48, 2)
    feeds = {"x": real(3, 80)} | {name: weights.pop(name) for name in fed.split()}
    keeps_results(model([call], feeds, **weights), tmp_path, feeds)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("kind", "along", "axis"),
    [("INT4", 0, 1), ("UINT4", 1, 0), ("UINT4", 0, 0), (2, 0, 1), (4, 0, 1), (8, 0, 1)],
)
def test_gathering_from_a_quantized_table(kind, along, axis, has_zeros, tmp_path):
    blocks = (3, 48) if axis == 0 else (48, 3)

    def table(name, rows, columns):
        if isinstance(kind, int):
            return integers(np.uint8, rows, -(-columns * kind // 8))
        bytes_ = integers(np.uint8, rows * columns // 2).tobytes()
        return helper.make_tensor(
            name, getattr(onnx.TensorProto, kind), (rows, columns), bytes_, True
        )

    weights = {"t": table("t", 48, 48), "s": real(*blocks)}
    weights |= {"z": table("z", *blocks)} if has_zeros else {}
    form = {"gather_axis": along, "quantize_axis": axis, "block_size": 16}
    form |= {"bits": kind} if isinstance(kind, int) else {}
    call = node(f"{VENDOR}.GatherBlockQuantized", "t i s z" if has_zeros else "t i s", **form)
    feeds = {"i": np.int64([[0, 47, -2], [5, 5, 20]])}
    keeps_results(model([call], feeds, **weights), tmp_path, feeds)


@pytest.mark.parametrize("book", [0, 1])
def test_weights_from_a_code_book(book, tmp_path):
    call = node(f"{VENDOR}.MatMulBnb4", "x w s", K=21, N=5, block_size=16, quant_type=book)
    feeds = {"x": real(3, 21)}
    path = saved(model([call], feeds, w=integers(np.uint8, 53), s=real(7)), tmp_path)
    assert_close(run(path, feeds, ["y"], tmp_path), compute(path, feeds), 1e-6)
