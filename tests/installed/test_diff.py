"""The package's differences between models, and its advice."""

import pytest
from command import EXAMPLE
from command import grapnel as command

FEEDS = {"image": (4, 56, 56, 4)}


def test_a_diff_gives_both_models_the_feeds_and_has_a_page(grapnel, tmp_path):
    shorter = grapnel.Model(EXAMPLE, fetches=["image"])
    slower = grapnel.diff(shorter, EXAMPLE, device="l4", feeds=FEEDS, max_slowdown=0.05)
    assert slower["after"]["time_us"] == grapnel.cost(EXAMPLE, device="l4", feeds=FEEDS).time_us
    assert not slower["passed"] and {node["change"] for node in slower["nodes"]} == {"added"}
    slower.save(tmp_path / "diff.html")
    assert "The steps that changed" in (tmp_path / "diff.html").read_text()

    assert grapnel.diff(EXAMPLE, EXAMPLE, device="l4") | {"notes": ""} == command(
        "diff", EXAMPLE, EXAMPLE, "--device=l4"
    ) | {"notes": ""}
    with pytest.raises(ValueError, match="slowdown"):
        grapnel.diff(EXAMPLE, EXAMPLE, max_slowdown=-2)


def test_a_cost_has_the_commands_advice(grapnel):
    advice = grapnel.cost(EXAMPLE, device="h100").report["advice"]
    assert advice and advice == command("cost", EXAMPLE, "--device=h100")["advice"]
