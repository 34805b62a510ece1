"""Times NumPy, pykdtree and fpsample on the workloads of cpu.tsv, by the Rust benchmarks' method.

Usage: cpu_peers.py, with CUSCRATCH_DATA set, after `pip install pykdtree==1.4.3 fpsample==1.0.2`.
Random inputs have the same distributions as ours, not the same values.
"""

import csv
import os
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fpsample
import numpy as np
from numpy.typing import NDArray
from pykdtree.kdtree import KDTree

Cloud = NDArray[np.float32]

RUNS = 11
SIZES = {"uniform100k": 100_000, "uniform1m": 1_000_000}
AXIS_BITS = 21
# The heights of fpsample's tree that it recommends. The best one counts.
HEIGHTS = (5, 7, 9)
RANDOM = np.random.default_rng(1)


def cloud(case: str) -> Cloud:
    if case in SIZES:
        return RANDOM.random((SIZES[case], 3), np.float32)
    scan: Cloud = np.load(Path(os.environ["CUSCRATCH_DATA"], "clouds", f"{case}.npy"))
    return scan


def voxel_keys(points: Cloud, voxel_size: float) -> object:
    """The distinct voxels as sorted keys. It builds no tree."""
    ijk = np.floor(points.astype(np.float64) / voxel_size + 0.5).astype(np.int64)
    ijk += 1 << (AXIS_BITS - 1)
    keys = np.sort(ijk[:, 0] << 2 * AXIS_BITS | ijk[:, 1] << AXIS_BITS | ijk[:, 2])
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]


def calls(case: str, op: str, setting: str) -> list[Callable[[], object]]:
    points, queries = cloud(case), cloud(case)
    if op == "from_points":
        return [partial(voxel_keys, points, float(setting))]
    if op == "knn":
        return [lambda: KDTree(points).query(queries, int(setting), sqr_dists=True)]
    sample = partial(fpsample.bucket_fps_kdline_sampling, points, int(setting), start_idx=0)
    return [partial(sample, h=height) for height in HEIGHTS]


def median_ms(call: Callable[[], object]) -> float:
    return 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=1 + RUNS)[1:])


def main() -> None:
    table = Path(__file__).with_name("cpu.tsv").read_text("utf-8")
    print("case\top\tsetting\tms")
    for case, op, setting in csv.reader(table.splitlines(), delimiter="\t"):
        if op in ("from_points", "knn", "fps"):
            best = min(map(median_ms, calls(case, op, setting)))
            print(f"{case}\t{op}\t{setting}\t{best:.2f}", flush=True)


if __name__ == "__main__":
    main()
