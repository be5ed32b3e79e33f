"""Our declarations of TensorFlow's messages, against TensorFlow's own."""

import subprocess
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool
from tensorflow.core.framework import graph_pb2

ROOT = Path(__file__).parents[2]


def describe(message, found):
    """Every message and enum that `message` reaches, by name without the package."""

    def local(descriptor):
        return descriptor.full_name.removeprefix(descriptor.file.package + ".")

    if local(message) in found:
        return found
    fields = found[local(message)] = {}
    for field in message.fields:
        target = field.message_type or field.enum_type
        oneof = field.containing_oneof
        # proto3 spells an optional field as a oneof of one.
        group = oneof.name if oneof and len(oneof.fields) > 1 else None
        fields[field.name] = (
            field.number,
            field.type,
            field.label,
            group,
            target and local(target),
        )
        if field.message_type:
            describe(target, found)
        elif target:
            found[local(target)] = {value.name: value.number for value in target.values}
    return found


def test_every_message_of_a_graph_def_matches(tmp_path):
    compiled = tmp_path / "descriptors"
    subprocess.run(
        ["protoc", f"--descriptor_set_out={compiled}", "proto/tensorflow.proto"],
        cwd=ROOT,
        check=True,
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file[0])
    ours = describe(pool.FindMessageTypeByName("grapnel.tf.GraphDef"), {})
    assert "TensorProto" in ours
    assert ours == describe(graph_pb2.GraphDef.DESCRIPTOR, {})
