"""Checks that NVIDIA Warp, an independent client, reads the voxels that cuscratch wrote.

Usage: read_with_warp.py CUSCRATCH [FILE.nvdb]. Without a file, it makes a batch of three.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import warp as wp


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_batch(cuscratch: str, folder: Path) -> Path:
    random = np.random.default_rng(1)
    clouds = [folder / f"{member}.npy" for member in range(3)]
    for cloud, spread in zip(clouds, [1.0, 10.0, 1000.0], strict=True):
        np.save(cloud, random.normal(scale=spread, size=(200, 3)))
    batch = folder / "batch.nvdb"
    run(cuscratch, "voxelize", *clouds, "-o", batch, "--voxel-size", "0.25")
    run(cuscratch, "topology", batch, "-o", batch, "--pass", "dilate:18", "refine:2")
    return batch


def check(cuscratch: str, batch: Path, folder: Path) -> int:
    info = json.loads(run(cuscratch, "info", batch, "--ijk", folder / "ijk.npy", "--json"))
    members = np.split(np.load(folder / "ijk.npy"), np.cumsum(info["voxels"])[:-1])
    with batch.open("rb") as file:
        volumes = [wp.Volume.load_from_nvdb(file, device="cpu")]
    while len(volumes) < len(members):
        volumes.append(volumes[-1].load_next_grid())
    for volume, voxels, grid in zip(volumes, members, info["grids"], strict=True):
        # Warp lists the background first.
        np.testing.assert_array_equal(volume.get_voxels().numpy()[-len(voxels) :], voxels)
        np.testing.assert_allclose(volume.get_voxel_size(), grid["voxel_size"], rtol=1e-6)
    return len(volumes)


def main() -> None:
    cuscratch = sys.argv[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        batch = Path(sys.argv[2]) if len(sys.argv) > 2 else make_batch(cuscratch, folder)
        print(f"Warp read the same voxels in {check(cuscratch, batch, folder)} grids")


if __name__ == "__main__":
    main()
