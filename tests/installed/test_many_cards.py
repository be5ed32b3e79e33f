"""Serving and sharded training from Python, against what the command prints."""

import json
import pickle
import shutil

import command
import pytest
from command import ROOT

DECODER = ROOT / "tests/cli/small_decoder"
LENGTHS = {"input_tokens": 300, "output_tokens": 20}


def printed(name, options, *flags):
    spelled = [f"--{key.removesuffix('_us').replace('_', '-')}={options[key]}" for key in options]
    return command.grapnel(name, DECODER, *spelled, *flags) | {"notes": None}


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 4, "server": "trtllm", "precision": "fp8", "max_step_tokens": 4096},
        {"rate": 3, "parallel": "tp=2", "replicas": 2, "prefill_replicas": 3},
        {"concurrency": 8, "max_per_token_us": 2e4, "statistic": "p90", "max_gpus": 2},
    ],
)
def test_capacity_answers_as_the_command_does(options, grapnel):
    report = grapnel.capacity(grapnel.Model(DECODER), "l4", **LENGTHS, **options)
    assert report | {"notes": None} == printed("capacity", LENGTHS | options, "--device=l4")
    assert "Throughput against" in pickle.loads(pickle.dumps(report))._repr_html_()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"concurency": 2}, TypeError, "concurency"),
        ({"concurrency": 1.5}, TypeError, "concurrency"),
        ({"max_per_token_us": 0}, ValueError, "max_per_token_us"),
        ({"batch": 1, "rate": 2}, ValueError, "rate"),
        ({"prices": "missing.csv"}, FileNotFoundError, "missing.csv"),
    ],
)
def test_capacity_names_a_mistake(options, error, cause, grapnel):
    with pytest.raises(error, match=cause):
        grapnel.capacity(DECODER, "l4", **LENGTHS, **options)


def test_a_sharded_step_is_priced_as_the_command_does(grapnel, tmp_path):
    (tmp_path / "prices.csv").write_text("device,price\nh100,2\n")
    options = {"device": "h100", "precision": "bf16", "optimizer": "adamw", "clip_norm": 1}
    options |= {"gpus": 8, "parallel": "tp=2,pp=2", "shard": "optimizer", "micro_batches": 4}
    options |= {"checkpoint": "attention", "tokens": 1e9, "prices": tmp_path / "prices.csv"}
    cost = grapnel.cost(DECODER, train=True, dims={"sequence": 256}, **options)
    expected = printed("cost", options, "--train", "--dim=sequence=256")
    assert cost.report["training"] == expected["training"]
    assert (cost.time_us, cost.peak_bytes) == (expected["time_us"], expected["peak_bytes"])
    with pytest.raises(TypeError, match="shard needs train"):
        grapnel.cost(DECODER, shard="all")


def test_a_layout_is_priced_as_the_command_does(grapnel):
    options = {"device": "h100", "parallel": "tp=2,pp=2"}
    cost = grapnel.cost(DECODER, dims={"sequence": 1, "past": 99}, fp8_cache=True, **options)
    expected = printed("cost", options, "--dim=sequence=1", "--dim=past=99", "--fp8-cache")
    assert cost.report["parallel"] == expected["parallel"]


@pytest.mark.parametrize("flags", [[], ["--ray"]])
def test_the_scheduler_example_sizes_replicas(flags, python, tmp_path):
    script = shutil.copy(ROOT / "examples/scheduler.py", tmp_path)
    jobs = [f"{ROOT}/examples/decoder:{rate}" for rate in (1, 100)]
    cards = dict.fromkeys(jobs, 0)
    for line in python(script, "--serve", *jobs, *flags, "--devices", "a100").splitlines():
        options = json.loads(line.split(": ", 1)[1])
        gpus = options["placement_group_bundles"].count({"GPU": 1})
        cards[line.split()[0]] += options["num_replicas"] * gpus
    assert cards[jobs[0]] == 1 and cards[jobs[1]] > 4
