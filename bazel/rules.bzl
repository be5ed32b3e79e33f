"""Rules for protobuf messages."""

load("@rules_cc//cc:defs.bzl", "cc_library")

def proto_cc_library(name, src, **kwargs):
    """Compiles one self-contained .proto file with the environment's protoc."""
    stem = src.removesuffix(".proto")
    native.genrule(
        name = name + "_gen",
        srcs = [src],
        outs = [stem + ".pb.h", stem + ".pb.cc"],
        tools = ["@deps//:bin/protoc"],
        cmd = "$(execpath @deps//:bin/protoc) -I. --cpp_out=$(BINDIR) $<",
    )
    cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        deps = ["@deps//:protobuf"],
        **kwargs
    )
