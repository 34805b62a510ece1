"""Times torchbvh and torch-fps on the workloads of points.tsv, by the Rust benchmarks' method.

Usage: peers.py POINTS.tsv [OP_PREFIX...], with CUSCRATCH_DATA set, after
`pip install torchbvh==0.3.4 torch-fps==0.6.0`. Random inputs have the same distributions as ours,
not the same values. torchbvh compiles its kernels on first use, which takes about two minutes.
"""

import csv
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch_fps
import torchbvh

Call = Callable[[], object]

RUNS = 11
K = 8
NOISE = 0.01
SHAPES = {
    "uniform10k": (10_000, 3),
    "uniform100k": (100_000, 3),
    "uniform1m": (1_000_000, 3),
    "uniform10m": (10_000_000, 3),
    "plane1m": (1_000_000, 2),
    "batch32x1k": (32, 1024, 3),
    "batch16x16k": (16, 16_384, 3),
    "batch8x16k": (8, 16_384, 3),
}


def uniform(*shape: int) -> torch.Tensor:
    return torch.rand(shape, device="cuda")


def cloud(name: str) -> torch.Tensor:
    if name in SHAPES:
        return uniform(*SHAPES[name])
    if name == "clustered1m":
        sigma = 10 ** (-3.5 + 2 * uniform(100, 1))
        return (uniform(100, 3) + sigma * torch.randn(10_000, 100, 3, device="cuda")).flatten(0, 1)
    if name == "outlier100k":
        return torch.cat([torch.full((1, 3), 1e6, device="cuda"), uniform(99_999, 3)])
    path = Path(os.environ["CUSCRATCH_DATA"], "clouds", f"{name}.npy")
    return torch.from_numpy(np.load(path)).cuda()


def setting(case: str, letter: str) -> int:
    return int(re.findall(rf"_{letter}(\d+)", case)[0])


def knn(case: str) -> Call:
    if case == "ragged64":
        counts = [0] + [1000 + 7919 * i % 15_000 for i in range(64)]
        offsets = torch.tensor(counts, device="cuda").cumsum(0)
        points, queries = uniform(sum(counts), 3), uniform(sum(counts), 3)
        return lambda: torchbvh.BVH(points, batch_offsets=offsets).knn(
            queries, K, query_offsets=offsets
        )
    points = cloud(case)
    queries = cloud(case) if case in SHAPES else points
    return lambda: torchbvh.BVH(points).knn(queries, K)


def interpolation(case: str, op: str) -> Call:
    points, backward = cloud(case.split("_")[0]), op.endswith("backward")
    is_mls = op.startswith("mls")
    centres = points if is_mls else points.unsqueeze(-2).repeat(1, 1, setting(case, "h"), 1)
    queries = (centres + NOISE * torch.randn_like(centres)).requires_grad_(backward and is_mls)
    values = uniform(*centres.shape[:-1], setting(case, "c")).requires_grad_(backward)
    upstream, k = torch.rand_like(values), setting(case, "k")
    forward = torchbvh.mls_interpolate if is_mls else torchbvh.interpolate_displaced
    inputs = [queries, values] if is_mls else [values]

    def call() -> object:
        result = forward(points, queries, values, k)
        return torch.autograd.grad(result, inputs, upstream) if backward else result

    return call


def fps(case: str) -> dict[str, Call]:
    name, count = case.split("_to_")
    points = cloud(name)
    batch = points.reshape(-1, *points.shape[-2:])
    mask = torch.ones(batch.shape[:2], dtype=torch.bool, device="cuda")
    return {
        "torchbvh": lambda: torchbvh.fps(points, int(count)),
        "torch-fps": lambda: torch_fps.farthest_point_sampling(batch, mask, int(count)),
    }


def median_ms(call: Call) -> float:
    times = []
    for _ in range(1 + RUNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def main() -> None:
    torch.manual_seed(1)
    wanted = tuple(sys.argv[2:]) or ("",)
    print(f"# on {torch.cuda.get_device_name()}\ncase\top\tpeer\tms")
    for row in csv.DictReader(Path(sys.argv[1]).read_text().splitlines(), delimiter="\t"):
        case, op = row["case"], row["op"]
        # A workload with no time in the table has no peer to compare with.
        if not op.startswith(wanted) or not row["torchbvh_ms"]:
            continue
        calls = (
            fps(case)
            if op == "fps"
            else {"torchbvh": knn(case) if op == "knn" else interpolation(case, op)}
        )
        for peer, call in calls.items():
            print(f"{case}\t{op}\t{peer}\t{median_ms(call):.3f}", flush=True)


if __name__ == "__main__":
    main()
