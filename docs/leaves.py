"""Draw the tutorial's photos into the current folder.

    python leaves.py

It needs only NumPy and Pillow, so a copy of this one file works anywhere.
It writes ``leaves/<tree>/<leaf>/<shot>.jpg`` to train on, and ``new_leaves/<tree>.jpg`` to label.
The set has two traps that real ones have: each leaf is shot three times, and a few leaves lie
in the wrong folder.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

SIDE, FINE = 128, 2  # a leaf is drawn FINE times as large, and then shrunk
LEAVES, SHOTS = 40, 3  # of each tree, and of each leaf
MISFILED = {"leaf007": "oak", "leaf123": "willow"}  # a beech's and an oak's


class Shape(NamedTuple):
    """Lengths are shares of the leaf's length."""

    width: float  # from the midrib to the edge
    widest_at: float  # from the stalk
    teeth: float  # their depth
    lobes: float  # their depth, as a share of the width
    veins: int  # on each side


TREES = {
    "beech": Shape(0.30, 0.48, 0.003, 0.0, 6),
    "birch": Shape(0.34, 0.34, 0.02, 0.0, 6),
    "elm": Shape(0.29, 0.50, 0.02, 0.0, 8),
    "oak": Shape(0.33, 0.60, 0.0, 0.45, 4),
    "willow": Shape(0.13, 0.45, 0.006, 0.0, 8),
}


def half_width(shape: Shape, along: np.ndarray) -> np.ndarray:
    """Of the blade, at places from 0 at the stalk to 1 at the tip."""
    blade = np.sin(np.pi * along ** (np.log(0.5) / np.log(shape.widest_at))).clip(0) ** 0.85
    lobes = 1 - shape.lobes * np.cos(np.pi * shape.veins * along) ** 4
    return blade * (shape.width * lobes + shape.teeth * (2 * (14 * along % 1) - 1))


def draw_leaf(tree: str, random: np.random.Generator) -> Image.Image:
    """One leaf of this tree on rough ground, in a frame with room for a shot to move."""
    shape = Shape(*(TREES[tree] * random.normal(1, [0.12, 0.12, 0.3, 0.12, 0.12])))
    side = SIDE * FINE * 9 // 8
    ground = sum(
        np.asarray(Image.fromarray(np.float32(noise)).resize((side, side)))
        for noise in (random.normal(0, 12, (5, 5)), random.normal(0, 7, (24, 24)))
    )
    ground = ground[..., None] + random.normal(0, 12) + np.array([208, 196, 174])
    image = Image.fromarray(ground.clip(0, 255).astype(np.uint8))

    length, bend = side * random.uniform(0.58, 0.74), random.normal(0, 0.15)
    heading = np.exp(2j * np.pi * random.random())

    def points(along: np.ndarray, across: np.ndarray) -> list[tuple[float, float]]:
        places = length * heading * (along - 0.44 + 1j * (across + bend * (along - 0.5) ** 2))
        return list(zip(side / 2 + places.real, side / 2 + places.imag, strict=True))

    colour = np.array([random.uniform(50, 170), random.uniform(105, 140), random.uniform(30, 60)])
    blade, vein = (tuple((colour * gain).astype(int).tolist()) for gain in (1, 0.65))
    pen, along = ImageDraw.Draw(image), np.linspace(0, 1, 300)
    edge = half_width(shape, along)
    pen.polygon(points(along, edge) + points(along, -edge)[::-1], blade, vein)
    pen.line(points(np.linspace(-0.15, 0.95, 30), np.zeros(30)), vein, 3)
    for tip in np.arange(0.5, shape.veins - 0.3) / shape.veins:
        for across in 0.85 * half_width(shape, tip) * np.array([1, -1]):
            root = max(tip - 0.7 * abs(across), 0)
            pen.line(points(np.array([root, tip]), np.array([0, across])), vein, 2)
    return image


def shoot(leaf: Image.Image, random: np.random.Generator) -> Image.Image:
    """A photo of it, with a little of its own angle, place, light and noise."""
    turned = leaf.rotate(random.normal(0, 2), Image.Resampling.BILINEAR)
    left, top = (leaf.width - SIDE * FINE) / 2 + random.uniform(-5, 5, 2)
    box = left, top, left + SIDE * FINE, top + SIDE * FINE
    pixels = np.asarray(turned.resize((SIDE, SIDE), box=box)) * random.uniform(0.85, 1.1)
    return Image.fromarray(random.normal(pixels, 2).clip(0, 255).astype(np.uint8))


def main() -> None:
    random = np.random.default_rng(0)
    for number, tree in enumerate(np.repeat(list(TREES), LEAVES)):
        name, leaf = f"leaf{number:03}", draw_leaf(tree, random)
        folder = Path("leaves", MISFILED.get(name, tree), name)
        folder.mkdir(parents=True, exist_ok=True)
        for shot in range(1, SHOTS + 1):
            shoot(leaf, random).save(folder / f"{shot}.jpg", quality=90)
    Path("new_leaves").mkdir(exist_ok=True)
    for tree in TREES:
        shoot(draw_leaf(tree, random), random).save(f"new_leaves/{tree}.jpg", quality=90)
    print(f"Drew {len(TREES) * LEAVES * SHOTS} photos in leaves, and {len(TREES)} in new_leaves.")


if __name__ == "__main__":
    main()
