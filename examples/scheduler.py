"""Packs models onto devices by predicted time and memory, so that the last one finishes early.

A language model gets cards of its own: the fewest that serve its requests a second quickly enough.

python scheduler.py resnet.onnx:64 bert.onnx:8 --devices cpu t4 a100 [--ray]
python scheduler.py --serve llama/config.json:20 --devices a100 h100 [--ray]
"""

import argparse
import json
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import grapnel

Answer = TypeVar("Answer")


@dataclass
class Device:
    name: str
    free_bytes: int
    busy_us: float = 0
    jobs: list[str] = field(default_factory=list)


def price(estimators: list[grapnel.Estimator], job: str) -> list[grapnel.Cost]:
    """Runs in a worker, to which the estimators were pickled."""
    path, batch = job.rsplit(":", 1)
    model = grapnel.Model(path)
    return [estimator.batches(model).cost(int(batch)) for estimator in estimators]


def size(cards: list[str], job: str) -> grapnel.Report:
    """Runs in a worker too. It searches the cards, their layouts and the number of replicas."""
    path, rate = job.rsplit(":", 1)
    return grapnel.capacity(
        path,
        cards,
        rate=float(rate),
        input_tokens=1000,
        output_tokens=200,
        max_first_token_us=1e6,
        max_per_token_us=50e3,
    )


def map_in_processes(work: Callable[[str], Answer], jobs: list[str]) -> list[Answer]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(work, jobs))


def map_on_ray(work: Callable[[str], Answer], jobs: list[str]) -> list[Answer]:
    """Joins the cluster that RAY_ADDRESS names, or starts one. Each worker must see the models."""
    import ray

    if not ray.is_initialized():
        ray.init(include_dashboard=False)
    shipped, call = ray.put(work), ray.remote(lambda work, job: work(job))
    return list(ray.get([call.remote(shipped, job) for job in jobs]))


def deployment_options(pool: dict[str, Any]) -> dict[str, Any]:
    """For Ray Serve's `Deployment.options()`. A replica's first bundle holds its own actor."""
    return {
        "num_replicas": pool["replicas"],
        "placement_group_bundles": [{"CPU": 1}] + [{"GPU": 1}] * pool["gpus_per_replica"],
        "placement_group_strategy": "PACK",
    }


def deploy(job: str, plan: grapnel.Report) -> None:
    if not plan["meets_limits"]:
        print(f"{job} cannot be served: {plan['reason']}")
        return
    for role, pool in (("serves", plan), ("prefills", plan["prefill"])):
        if pool is not None:
            options = json.dumps(deployment_options(pool))
            print(f"{job} {role} on {plan['device']} as {pool['parallel']}: {options}")


def place(job: str, costs: list[grapnel.Cost], devices: list[Device]) -> None:
    """A device keeps all its models in memory, and runs them one after another."""
    fitting = [
        (device, cost)
        for device, cost in zip(devices, costs, strict=True)
        if cost.peak_bytes <= device.free_bytes
    ]
    if not fitting:
        print(f"{job} fits on no device")
        return
    device, cost = min(fitting, key=lambda pair: pair[0].busy_us + pair[1].time_us)
    device.busy_us += cost.time_us
    device.free_bytes -= cost.peak_bytes
    device.jobs.append(job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="MODEL:BATCH")
    parser.add_argument("--serve", nargs="+", default=[], metavar="CONFIG:RATE")
    parser.add_argument("--devices", nargs="+", default=["cpu", "t4", "a100"])
    parser.add_argument("--ray", action="store_true", help="price on Ray's workers")
    args = parser.parse_args()
    if not args.jobs and not args.serve:
        parser.error("name a model to place or to serve")
    map_jobs = map_on_ray if args.ray else map_in_processes
    cards = [name for name in args.devices if name != "cpu"]
    for job, plan in zip(args.serve, map_jobs(partial(size, cards), args.serve), strict=True):
        deploy(job, plan)
    if not args.jobs:
        return
    estimators = [grapnel.Estimator(name) for name in args.devices]
    devices = [
        Device(name, estimator.memory_bytes)
        for name, estimator in zip(args.devices, estimators, strict=True)
    ]
    prices = map_jobs(partial(price, estimators), args.jobs)
    priced = zip(args.jobs, prices, strict=True)
    for job, costs in sorted(priced, key=lambda pair: -min(cost.time_us for cost in pair[1])):
        place(job, costs, devices)
    for device in devices:
        load = f"{device.busy_us / 1e3:.1f} ms, {device.free_bytes / 2**30:.1f} GiB free"
        print(f"{device.name}: {load}:", *device.jobs)


if __name__ == "__main__":
    main()
