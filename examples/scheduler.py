"""Packs models onto devices by predicted time and memory, so that the last one finishes early.

python scheduler.py resnet.onnx:64 bert.onnx:8 --devices cpu t4 a100 [--ray]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import grapnel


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


def price_in_processes(
    estimators: list[grapnel.Estimator], jobs: list[str]
) -> list[list[grapnel.Cost]]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(price, [estimators] * len(jobs), jobs))


def price_on_ray(estimators: list[grapnel.Estimator], jobs: list[str]) -> list[list[grapnel.Cost]]:
    """Joins the cluster that RAY_ADDRESS names, or starts one. Each worker must see the models."""
    import ray

    ray.init(include_dashboard=False)
    shipped = ray.put(estimators)
    return list(ray.get([ray.remote(price).remote(shipped, job) for job in jobs]))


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
    parser.add_argument("jobs", nargs="+", metavar="MODEL:BATCH")
    parser.add_argument("--devices", nargs="+", default=["cpu", "t4", "a100"])
    parser.add_argument("--ray", action="store_true", help="price on Ray's workers")
    args = parser.parse_args()
    estimators = [grapnel.Estimator(name) for name in args.devices]
    devices = [
        Device(name, estimator.memory_bytes)
        for name, estimator in zip(args.devices, estimators, strict=True)
    ]
    prices = (price_on_ray if args.ray else price_in_processes)(estimators, args.jobs)
    priced = zip(args.jobs, prices, strict=True)
    for job, costs in sorted(priced, key=lambda pair: -min(cost.time_us for cost in pair[1])):
        place(job, costs, devices)
    for device in devices:
        load = f"{device.busy_us / 1e3:.1f} ms, {device.free_bytes / 2**30:.1f} GiB free"
        print(f"{device.name}: {load}:", *device.jobs)


if __name__ == "__main__":
    main()
