"""Prints the README's chart: the least and the greatest speed-up of each family of operators.

Usage: chart.py > docs/speed.svg. The figures are those in the tables of docs/performance.md.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
WIDTH, LEFT, TOP, BAR, FAMILY, PER_DECADE = 860, 200, 44, 16, 44, 170
COLOURS = ("#8fb4dc", "#2f6fb7")

# Each heading of the page, and the peers of its rows.
FAMILIES = {
    "Grids": "NanoVDB",
    "Meshes to grids": "NanoVDB",
    "Blocks": "NanoVDB",
    "Neighbour search": "cuBQL, Warp, torchbvh and others",
    "Interpolation": "torchbvh",
    "Farthest point sampling": "torchbvh, torch-fps",
    "Mesh queries": "cuBQL, Warp",
    "Bands": "Warp, diso",
    "Convolution": "spconv, FlexGEMM and others",
    "U-Nets": "spconv, spconv-triton",
    "Serving": "spconv",
    "Attention": "FlashAttention-2, cuDNN",
    "Scans": "fVDB",
    "Rendering": "fVDB, nerfacc",
}


def speedups(section: str) -> Iterator[tuple[float, str]]:
    """Each with its workload. One in brackets follows a time, under the name of its input."""
    header: list[str] = []
    for line in section.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[0] == "Workload":
            header = cells
        for column, cell in zip(header, cells, strict=False):
            if found := re.fullmatch(r"([\d.]+)x|[\d.]+ \(([\d.]+)x\)", cell):
                yield (
                    float(found[1] or found[2]),
                    cells[0] if found[1] else f"{cells[0]}, {column}",
                )


def bars(section: str, top: int) -> Iterator[str]:
    rows = list(speedups(section))
    for place, (ratio, workload) in enumerate([min(rows), max(rows)]):
        y, length = top + BAR * place, round(PER_DECADE * math.log10(ratio))
        # A bar that ends below 1x points left, and one that ends on it still shows.
        left, width = LEFT + min(length, 0), max(abs(length), 2)
        yield f'<rect x="{left}" y="{y}" width="{width}" height="14" fill="{COLOURS[place]}"/>'
        yield (
            f'<text x="{left + width + 6}" y="{y + 11}">'
            f'<tspan font-weight="bold">{ratio:g}x</tspan> {workload}</text>'
        )


def main() -> None:
    sections = dict(part.split("\n", 1) for part in PAGE.read_text("utf-8").split("\n## "))
    bottom = TOP + FAMILY * len(FAMILIES)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="12" fill="#24292f">\n'
        '<rect width="100%" height="100%" fill="white"/>\n'
        '<text x="12" y="24" font-size="14" font-weight="bold">'
        "Speed-up over the fastest peer that was run: the worst and the best row</text>"
    )
    for decade in range(3):
        x = LEFT + PER_DECADE * decade
        print(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="#d0d7de"/>')
        print(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{10**decade}x</text>')
    for place, (family, peers) in enumerate(FAMILIES.items()):
        top = TOP + FAMILY * place
        print(f'<text x="12" y="{top + 12}" font-size="13" font-weight="bold">{family}</text>')
        print(f'<text x="12" y="{top + 27}" font-size="10" fill="#57606a">{peers}</text>')
        print(*bars(sections[family], top), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
