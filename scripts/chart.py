"""Draws the README's chart from the benchmarks' output.

Usage: chart.py LOG OUT.svg, where LOG is what the topology, mesh and points benchmarks printed.
The peers' times come from the tables in benches/.
"""

import csv
import math
import sys
from pathlib import Path

BENCHES = Path(__file__).parent.parent / "benches"
WIDTH, LEFT, TOP, ROW, PER_DECADE = 760, 290, 44, 28, 130

# A label, the table, the cells that start the row, the peer, and its column.
ROWS = [
    ("Dilate a batch of 64 grids", "topology", "corner64 64 dilate", "NanoVDB", "nanovdb_ms"),
    ("Dilate 314M voxels", "topology", "thick2048 1 dilate", "NanoVDB", "nanovdb_ms"),
    ("Mesh to 61M voxels", "mesh", "stanford-bunny.obj 0.000075", "NanoVDB", "nanovdb_ms"),
    ("k-NN, 1M points", "points", "uniform1m knn", "cuBQL", "best_peer_ms"),
    (
        "MLS and gradients, 1M points",
        "points",
        "uniform1m_c16_k8 mls_forward_backward",
        "torchbvh",
        "best_peer_ms",
    ),
    (
        "FPS, 25,000 of 100,000 points",
        "points",
        "uniform100k_to_25000 fps",
        "torchbvh",
        "best_peer_ms",
    ),
]


def cell(lines: list[str], key: str, column: str) -> float:
    """From the first row that starts with `key`, under the last header that has `column`."""
    header: list[str] = []
    for row in csv.reader(lines, delimiter="\t"):
        if column in row:
            header = row
        elif row[: len(key.split())] == key.split():
            return float(row[header.index(column)])
    raise SystemExit(f"no row starts with {key}")


def main() -> None:
    log = Path(sys.argv[1]).read_text().splitlines()
    card = next(line for line in log if line.startswith("# on "))[5:]
    bottom = TOP + ROW * len(ROWS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">Speed-up over the named peer ({card})</text>',
    ]
    for decade in range(3):
        x = LEFT + PER_DECADE * decade
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="#d0d7de"/>')
        parts.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{10**decade}x</text>')
    for place, (label, table, key, peer, column) in enumerate(ROWS):
        ours = cell(log, key, "ms")
        ratio = cell((BENCHES / f"{table}.tsv").read_text().splitlines(), key, column) / ours
        y, length = TOP + ROW * place, round(PER_DECADE * math.log10(ratio))
        parts += [
            f'<text x="12" y="{y + 14}">{label}: {ours:.2f} ms</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="18" fill="#2f6fb7"/>',
            f'<text x="{LEFT + length + 8}" y="{y + 14}">{ratio:.1f}x {peer}</text>',
        ]
    Path(sys.argv[2]).write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
