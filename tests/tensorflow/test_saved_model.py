"""SavedModels that TensorFlow writes, run by Grapnel and written back for TensorFlow to serve."""

import shutil

import keras
import list_ops
import numpy as np
import pytest
import tensorflow as tf
from command import ROOT, SHARED, assert_close, attempt, grapnel, run
from tensorflow.core.protobuf import saved_model_pb2

v1 = tf.compat.v1
IMAGE = tf.TensorSpec([None, 8, 8, 4], name="image")


def values(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def serve(folder, feeds, key="serving_default", calls=1):
    model = tf.saved_model.load(str(folder))
    for _ in range(calls):
        results = model.signatures[key](**{name: tf.constant(x) for name, x in feeds.items()})
    return {name: results[name].numpy() for name in sorted(results)}


def ops_of(folder):
    model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    graph = model.meta_graphs[0].graph_def
    return [node.op for node in graph.node] + [
        node.op for function in graph.library.function for node in function.node_def
    ]


def check(model, feeds, folder, *flags, runs=True, key="serving_default", calls=1):
    """Returns the ops of the optimized copy."""
    expected = serve(model, feeds, key, calls)
    if runs:
        assert_close(run(model, feeds, list(expected), folder, *flags), expected.values())
    report = grapnel("optimize", model, "-o", folder / "out", *flags)
    assert "cannot be trained" in report["notes"]
    actual = serve(folder / "out", feeds, key, calls)
    assert actual.keys() == expected.keys()
    assert_close(actual.values(), expected.values())
    assert grapnel("cost", folder / "out", *flags)["peak_bytes"] > 0
    return ops_of(folder / "out")


class Layer(tf.Module):
    def __init__(self):
        self.w, self.shift = tf.Variable(values(3, 3, 4, 4) / 4), tf.Variable(values(4))
        self.scale = tf.Variable(np.abs(values(4)) + 0.5)

    def __call__(self, x):
        y = tf.nn.conv2d(x, self.w, 1, "SAME")
        y = v1.nn.fused_batch_norm(
            y, self.scale, self.shift, self.shift, self.scale, is_training=False
        )
        return tf.nn.relu(y[0])


def save(folder, function, *specs, **state):
    module = tf.Module()
    for name, value in state.items():
        setattr(module, name, value)
    signature = tf.function(function).get_concrete_function(*specs)
    tf.saved_model.save(module, str(folder / "model"), signatures=signature)
    return folder / "model"


@pytest.fixture
def plain(tmp_path):
    layer = Layer()
    return save(tmp_path, lambda image: {"features": layer(image)}, IMAGE, layer=layer)


def test_the_op_registry_is_current():
    assert (ROOT / "formats/tensorflow/op_registry.txt").read_text() == list_ops.listing()


def test_a_keras_export_is_frozen_and_folded(tmp_path):
    x = keras.Input((8, 8, 4), name="image")
    y = keras.layers.BatchNormalization(moving_mean_initializer="normal")(
        keras.layers.Conv2D(8, 3)(x)
    )
    y = keras.layers.GlobalAveragePooling2D()(keras.activations.gelu(y))
    keras.Model(x, {"b": y, "a": keras.layers.Dense(3)(y)}).export(
        tmp_path / "model", verbose=False
    )
    ops = check(tmp_path / "model", {"image": values(2, 8, 8, 4)}, tmp_path)
    assert "Erfc" in ops
    assert not {"Rsqrt", "VarHandleOp", "StatefulPartitionedCall"} & set(ops)


def test_a_recurrent_layer_is_frozen_inside_its_loop(tmp_path):
    x = keras.Input((5, 4), name="steps")
    keras.Model(x, keras.layers.LSTM(6)(x)).export(tmp_path / "model", verbose=False)
    ops = check(tmp_path / "model", {"steps": values(2, 5, 4)}, tmp_path)
    assert "While" in ops
    assert "ReadVariableOp" not in ops
    assert grapnel("cost", tmp_path / "model")["macs"] == 5 * 4 * 6 * (4 + 6)
    assert grapnel("inspect", tmp_path / "model")["unknown"] == []


def test_convolutions_are_folded_in_branches_and_loops(tmp_path):
    layer = Layer()

    def function(image, flag):
        y = tf.cond(flag, lambda: layer(image), lambda: layer(-image) + 1)
        return {"y": tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, layer(x)), (0, y))[1]}

    model = save(tmp_path, function, IMAGE, tf.TensorSpec([], tf.bool, "flag"), layer=layer)
    for flag in (True, False):
        ops = check(model, {"image": values(2, 8, 8, 4), "flag": flag}, tmp_path, runs=False)
        assert (ops.count("Conv2D"), ops.count("FusedBatchNormV3")) == (3, 0)
    grapnel("optimize", model, "--bind=flag=true", "-o", tmp_path / "bound")
    assert ops_of(tmp_path / "bound").count("Conv2D") == 2
    image = {"image": values(2, 8, 8, 4)}
    assert_close(
        serve(tmp_path / "bound", image).values(), serve(model, image | {"flag": True}).values()
    )


def test_what_xla_compiles_stays_a_call_and_still_runs(tmp_path):
    layer = Layer()
    compiled = tf.function(layer, jit_compile=True)
    model = save(tmp_path, lambda image: {"y": compiled(image)}, IMAGE, layer=layer)
    assert "StatefulPartitionedCall" in check(model, {"image": values(1, 8, 8, 4)}, tmp_path)


def test_a_variable_that_changes_stays_a_variable(tmp_path):
    layer, count = Layer(), tf.Variable(5.0)

    def function(image):
        before = count.read_value()
        count.assign_add(2.0)
        return {"y": layer(image) * before, "count": count.read_value()}

    model = save(tmp_path, function, IMAGE, layer=layer, count=count)
    feeds = {"image": values(1, 8, 8, 4)}
    assert check(model, feeds, tmp_path, runs=False, calls=3).count("VarHandleOp") == 1
    grapnel("optimize", tmp_path / "out", "-o", tmp_path / "again")
    assert serve(tmp_path / "again", feeds, calls=2)["count"] == 9
    assert "first run" in grapnel("optimize", model, "-o", tmp_path / "out.pb")["notes"]


def test_assets_tables_and_embeddings_are_kept(tmp_path):
    (tmp_path / "words.txt").write_text("ant\nbee\ncat\n")
    index = tf.lookup.TextFileIndex
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        ),
        0,
    )
    extra = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    extra.insert(["cat"], [7.0])
    rows = tf.Variable(values(3, 4))

    def function(word):
        return {"row": tf.gather(rows, table.lookup(word)), "extra": extra.lookup(word), "w": word}

    spec = tf.TensorSpec([None], tf.string, "word")
    model = save(tmp_path, function, spec, table=table, rows=rows, extra=extra)
    (tmp_path / "words.txt").unlink()
    assert "ResourceGather" not in check(model, {"word": ["cat", "bee"]}, tmp_path, runs=False)
    assert (tmp_path / "out/assets/words.txt").read_text() == "ant\nbee\ncat\n"


@pytest.mark.parametrize("use_resource", [False, True])
def test_tensorflow_1_with_a_partitioned_variable(use_resource, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = tf.identity(v1.placeholder(tf.float32, [None, 4]) + 1, "inner")
        parts = v1.fixed_size_partitioner(2)
        w = v1.get_variable("w", [4, 6], partitioner=parts, use_resource=use_resource)
        b = v1.get_variable("b", [6], use_resource=use_resource)
        y = tf.cond(tf.size(x) > 4, lambda: x @ w + b, lambda: x @ w - b)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"x": y})
    ops = check(tmp_path / "model", {"x": values(3, 4)}, tmp_path)
    assert "RestoreV2" not in ops


def test_a_graph_def_answers_to_keys_and_to_tensor_names(plain, tmp_path):
    report = grapnel("optimize", plain, "-o", tmp_path / "out.pb")
    image = values(1, 8, 8, 4)
    expected = serve(plain, {"image": image}).values()
    for feed, fetch in (("image", "features"), (report["names"][k] for k in ("image", "features"))):
        for model in (plain, tmp_path / "out.pb"):
            assert_close(run(model, {feed: image}, [fetch], tmp_path), expected)


def test_our_format_becomes_a_saved_model_again(plain, tmp_path):
    grapnel("optimize", plain, "--target=cpu", "-o", tmp_path / "fused")
    grapnel("optimize", tmp_path / "fused", "-o", tmp_path / "out")
    feeds = {"image": values(1, 8, 8, 4)}
    assert_close(serve(tmp_path / "out", feeds).values(), serve(plain, feeds).values())


def test_writing_over_the_input_keeps_its_other_files(plain):
    feeds = {"image": values(1, 8, 8, 4)}
    expected = serve(plain, feeds)
    (plain / "README").write_text("mine")
    grapnel("optimize", plain, "-o", plain)
    assert_close(serve(plain, feeds).values(), expected.values())
    assert (plain / "README").read_text() == "mine"
    assert [path.name for path in plain.parent.iterdir()] == ["model"]
    assert "neither empty nor" in attempt("optimize", plain, "-o", plain.parent).stderr


@pytest.mark.parametrize(
    ("file", "cause"),
    [("variables.index", "damaged"), ("variables.data-00000-of-00001", "checksum")],
)
def test_a_flipped_bit_in_the_checkpoint_is_refused(file, cause, plain, tmp_path):
    damaged = bytearray((plain / "variables" / file).read_bytes())
    damaged[20] ^= 1
    (plain / "variables" / file).write_bytes(damaged)
    done = attempt("optimize", plain, "-o", tmp_path / "out")
    assert (done.returncode, (tmp_path / "out").exists()) == (1, False)
    assert file in done.stderr
    assert cause in done.stderr


def test_an_unknown_signature_lists_the_others(plain):
    assert "serving_default" in attempt("run", plain, "--signature=other").stderr


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public models")
@pytest.mark.parametrize(
    ("name", "key", "feeds"),
    [
        ("half_plus_two_cpu", "serving_default", {"x": values(3, 1)}),
        ("half_plus_two_tf2_cpu", "serving_default", {"x": values(1)}),
        ("half_plus_two_tf2_cpu", "regress_x2_to_y3", {"inputs": values(1)}),
    ],
)
def test_public_models(name, key, feeds, tmp_path):
    model = shutil.copytree(SHARED / "tf_graphs/saved_model" / name, tmp_path / "model")
    check(model, feeds, tmp_path, f"--signature={key}", key=key)
    assert (tmp_path / "out/assets/foo.txt").exists()


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public models")
def test_a_model_that_only_the_first_loader_takes(tmp_path):
    model, feeds = SHARED / "tf_graphs/saved_model/kws_ref_model", {"input_1": values(2, 49, 10, 1)}
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(model)).signature_def[
            "serving_default"
        ]
        expected = session.run(
            [signature.outputs["dense"].name], {signature.inputs["input_1"].name: feeds["input_1"]}
        )
    assert_close(run(model, feeds, ["dense"], tmp_path), expected)
    grapnel("optimize", model, "-o", tmp_path / "out")
    assert_close(serve(tmp_path / "out", feeds).values(), expected)
