workspace(name = "grapnel")

load("//bazel:repositories.bzl", "prefix_repository")

prefix_repository(name = "deps")
