#!/usr/bin/env python3
"""Draws the README's picture from the example `segment`: picture.py TOWN.ply OUT.png"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, OVERSAMPLING = 900, 500, 3
TURN, PITCH = np.radians(32), np.radians(30)
# As `segment` writes a point.
POINT = np.dtype([("position", "<f8", 3), ("colour", "u1", 3), ("class", "u1")])


def main(cloud: Path, picture: Path) -> None:
    points = np.frombuffer(cloud.read_bytes().split(b"end_header\n", 1)[1], POINT)
    x, y, z = (points["position"] - points["position"].mean(0)).T
    across, away = x * np.cos(TURN) - y * np.sin(TURN), x * np.sin(TURN) + y * np.cos(TURN)
    up = away * np.sin(PITCH) + z * np.cos(PITCH)
    scale = 0.98 * OVERSAMPLING * WIDTH / np.ptp(across)
    light = 0.62 + 0.55 * (z - z.min()) / np.ptp(z)
    colours = np.minimum(points["colour"] * light[:, None], 255).astype(int)

    image = Image.new("RGB", (WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING), "white")
    draw = ImageDraw.Draw(image)
    for row in np.argsort(z * np.sin(PITCH) - away * np.cos(PITCH)):
        centre = (image.width / 2 + scale * across[row], image.height / 2 - scale * up[row])
        draw.circle(centre, 0.7 * scale, fill=tuple(colours[row]))
    image.reduce(OVERSAMPLING).quantize(64).save(picture, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
