"""Checks that NVIDIA Warp, an independent client, agrees with cuscratch about files.

Usage: read_with_warp.py CUSCRATCH [FILE.nvdb]. Without a file, it makes a batch of three and a
band of distances, and also takes the float grids under CUSCRATCH_DATA.
"""

import json
import os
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


def look_up(volume: wp.uint64, ijk: wp.array[wp.vec3i], values: wp.array[float]) -> None:
    row = wp.tid()
    values[row] = wp.volume_lookup_f(volume, ijk[row][0], ijk[row][1], ijk[row][2])


def values_at(path: Path, ijk: np.ndarray) -> np.ndarray:
    """In the file's first grid."""
    with path.open("rb") as file:
        volume = wp.Volume.load_from_nvdb(file, device="cpu")
    values = wp.zeros(len(ijk), dtype=float, device="cpu")
    voxels = wp.array(ijk, dtype=wp.vec3i, device="cpu")
    wp.launch(wp.kernel(look_up), len(ijk), [volume.id, voxels, values], device="cpu")
    return np.asarray(values.numpy())


def check_values(cuscratch: str, path: Path, folder: Path) -> np.ndarray:
    ijk, values = folder / "ijk.npy", folder / "values.npy"
    run(cuscratch, "info", path, "--ijk", ijk, "--values", values)
    np.testing.assert_array_equal(values_at(path, np.load(ijk)), np.load(values))
    print(f"Warp read the same values in {path.name}")
    return np.asarray(np.load(values))


def check_distances(cuscratch: str, folder: Path) -> None:
    mesh, floats, rows = folder / "mesh.obj", folder / "distances.nvdb", folder / "distances.npy"
    mesh.write_text("v -40 -3 1\nv 90 5 -2\nv 3 70 20\nf 1 2 3\n")
    for distances in [floats, rows]:
        output = ["-o", str(folder / "band.nvdb"), "--distances", str(distances)]
        run(cuscratch, "voxelize", mesh, "--voxel-size", "0.5", *output)
    np.testing.assert_array_equal(check_values(cuscratch, floats, folder), np.load(rows))
    # Beside the band in a leaf, a lower node and an upper node, and outside all tiles.
    outside = np.array([[-87, -7, 7], [0, 0, 100], [0, 0, 1000], [0, 0, 9000]], dtype=np.int32)
    np.testing.assert_array_equal(values_at(floats, outside), 1.5)


def check_level_set(cuscratch: str, folder: Path) -> None:
    mesh, floats = folder / "solid.obj", folder / "solid.nvdb"
    corners = "v -300 -300 -300\nv 900 -300 -300\nv -300 900 -300\nv -300 -300 900\n"
    mesh.write_text(corners + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    output = ["-o", str(folder / "band.nvdb"), "--distances", str(floats)]
    run(cuscratch, "voxelize", mesh, "--voxel-size", "2", "--band", "2", "--signed", *output)
    check_values(cuscratch, floats, folder)
    ijk = np.random.default_rng(1).integers(-200, 500, (200_000, 3), dtype=np.int32)
    # In voxels: how far each is outside the plane that it is most outside of.
    outside = np.maximum((-150 - ijk).max(1), (ijk.sum(1) - 150) / np.sqrt(3))
    far = np.abs(outside) > 2.01
    np.testing.assert_array_equal(values_at(floats, ijk[far]), 4 * np.sign(outside[far]))
    print(f"Warp found the level set negative at {(outside[far] < 0).sum()} voxels deep inside")


def main() -> None:
    cuscratch = sys.argv[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        batch = Path(sys.argv[2]) if len(sys.argv) > 2 else make_batch(cuscratch, folder)
        print(f"Warp read the same voxels in {check(cuscratch, batch, folder)} grids")
        if len(sys.argv) == 2:
            check_distances(cuscratch, folder)
            check_level_set(cuscratch, folder)
            if data := os.environ.get("CUSCRATCH_DATA"):
                for grid in ["torus", "nebula_density"]:
                    check_values(cuscratch, Path(data, "nvdb", f"{grid}.nvdb"), folder)


if __name__ == "__main__":
    main()
