"""The forms of attention in which masks, caches and windows meet their edges."""

import numpy as np
import pytest
from built_models import VENDOR, model, node, real
from command import assert_close, run
from small_models import compute, keeps_results, saved


def attention(feeds, inputs="q k v m", opset=24, sizes=(), **attributes):
    return model([node("Attention", inputs, **attributes)], feeds, opset=opset, sizes=sizes)


def heads(queries, keys):
    return {"q": real(2, 2, queries, 8), "k": real(2, 2, keys, 8), "v": real(2, 2, keys, 8)}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("hidden", [False, -np.inf])
@pytest.mark.parametrize(("opset", "columns"), [(23, 1), (24, 1), (24, 3)])
def test_a_short_mask_broadcasts_at_23_and_is_padded_at_24(
    opset, columns, hidden, symbolic, tmp_path
):
    mask = np.ones((4, columns), bool) if hidden is False else real(4, columns)
    whole = np.full((4, 5), hidden, mask.dtype)
    whole[:, : 5 if opset == 23 else columns] = mask
    feeds = heads(4, 5) | {"m": whole}
    # ONNX Runtime takes only the whole mask.
    expected = compute(saved(attention(feeds), tmp_path), feeds)
    feeds["m"] = mask
    sizes = {"k": [2, 2, "t", 8], "v": [2, 2, "t", 8], "m": [4, "u"]} if symbolic else {}
    path = saved(attention(feeds, opset=opset, sizes=sizes), tmp_path)
    assert_close(run(path, feeds, ["y"], tmp_path), expected)


@pytest.mark.parametrize("causal", [0, 1])
def test_the_lowest_half_hides_a_row(causal, tmp_path):
    feeds = heads(4, 4) | {"m": real(4, 4)}
    feeds["m"][2] = np.finfo(np.float16).min
    feeds = {name: value.astype(np.float16) for name, value in feeds.items()}
    path = saved(attention(feeds, opset=23, is_causal=causal), tmp_path)
    (y,) = run(path, feeds, ["y"], tmp_path)
    assert not y[:, :, 2].any()
    assert_close([y], compute(path, feeds), 3e-3)


@pytest.mark.parametrize("cache", ["none", "inside", "outside"])
@pytest.mark.parametrize(
    ("causal", "left", "right"), [(1, -1, -1), (1, 2, -1), (0, 1, 2), (0, -1, 1), (0, 0, -1)]
)
def test_windows_follow_the_cache(causal, left, right, cache, tmp_path):
    feeds, inputs = heads(3, 6), "q k v"
    if cache == "inside":
        feeds, inputs = heads(3, 3) | {"a": real(2, 2, 4, 8), "b": real(2, 2, 4, 8)}, "q k v _ a b"
    if cache == "outside":
        feeds, inputs = feeds | {"n": np.int64([5, 3])}, "q k v _ _ _ n"
    outputs = "y keys values" if cache == "inside" else "y"
    windows = {"is_causal": causal, "left_window_size": left, "right_window_size": right}
    one = model([node("Attention", inputs, outputs, **windows)], feeds, outputs, opset=25)
    keeps_results(one, tmp_path, feeds)


def test_keys_past_a_batchs_length_are_not_read(tmp_path):
    feeds = heads(3, 6) | {"n": np.int64([5, 3])}
    path = saved(attention(feeds, "q k v _ _ _ n"), tmp_path)
    expected = compute(path, feeds)
    feeds["k"][:, :, 5] = np.nan
    assert_close(run(path, feeds, ["y"], tmp_path), expected)


def grouped(new, lengths, held, **attributes):
    feeds = {"q": real(2, new, 32), "k": real(2, new, 16), "v": real(2, new, 16)}
    feeds |= {"a": real(2, 2, held, 8), "b": real(2, 2, held, 8)}
    feeds |= {"last": np.int32(lengths) - 1, "total": np.array(max(lengths), np.int32)}
    names, heads = (" ".join(feeds), "y keys values"), {"num_heads": 4, "kv_num_heads": 2}
    call = node(f"{VENDOR}.GroupQueryAttention", *names, **heads, **attributes)
    return model([call], feeds, names[1]), feeds


@pytest.mark.parametrize("leftover", [np.nan, np.inf, 7])
def test_the_unused_end_of_a_cache_is_not_read(leftover, tmp_path):
    one, feeds = grouped(1, [3, 6], 8, causal=1)
    for cache in "ab":
        feeds[cache][0, :, 2:] = feeds[cache][1, :, 5:] = leftover
    keeps_results(one, tmp_path, feeds)


@pytest.mark.parametrize(
    "more", [{}, {"local_window_size": 0}, {"local_window_size": 2}, {"causal": 0}]
)
def test_padded_queries_stop_at_their_batchs_length(more, tmp_path):
    one, feeds = grouped(6, [6, 2], 0, **more)
    keeps_results(one, tmp_path, feeds)


def test_a_nan_in_a_prompts_padding_stays_there(tmp_path):
    one, feeds = grouped(6, [6, 2], 0)
    feeds["k"][1, 2:] = feeds["v"][1, 2:] = np.nan
    path = saved(one, tmp_path)
    assert_close(run(path, feeds, ["y"], tmp_path), compute(path, feeds)[:1])


@pytest.mark.parametrize(("queries", "keys"), [(1, 3), (3, 5), (4, 2)])
def test_the_last_unidirectional_query_sees_every_key(queries, keys, tmp_path):
    feeds = {"q": real(2, queries, 8), "k": real(2, keys, 8), "v": real(2, keys, 8)}
    call = node(f"{VENDOR}.MultiHeadAttention", "q k v", num_heads=2, unidirectional=1)
    keeps_results(model([call], feeds), tmp_path, feeds)


def test_keys_that_are_already_in_heads(tmp_path):
    feeds = heads(3, 5) | {"q": real(2, 3, 16), "b": real(48)}
    call = node(f"{VENDOR}.MultiHeadAttention", "q k v b", num_heads=2)
    keeps_results(model([call], feeds), tmp_path, feeds)


@pytest.mark.parametrize(("past", "new"), [(0, 4), (3, 1), (3, 2)])
@pytest.mark.parametrize("mask", ["flags", "ends", "ends and starts"])
def test_self_attention_with_a_cache(mask, past, new, tmp_path):
    total = past + new
    masks = {"flags": np.ones((2, total)), "ends": [total, 3], "ends and starts": [total, 3, 0, 1]}
    masks["flags"][1, 1] = 0
    feeds = {"x": real(2, new, 16), "m": np.int32(masks[mask]), "past": real(2, 2, 2, past, 8)}
    call = node(f"{VENDOR}.Attention", "x w b m past", "y all", num_heads=2, unidirectional=1)
    sizes = {"x": ["n", "s", 16], "past": [2, "n", 2, "p", 8]}
    one = model([call], feeds, "y all", sizes=sizes, w=real(16, 48, scale=0.3), b=real(48))
    keeps_results(one, tmp_path, feeds)
