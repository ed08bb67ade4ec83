"""Synthetic images of machine parts. A class is a shape, and a site is a way to render it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageOps

IMAGE_SIZE = 112
NOVEL_CLASS = "spring"
_CANVAS_SIZE = 2 * IMAGE_SIZE  # Downsampling from this antialiases the edges.
_ANGLES = np.linspace(0, 2 * np.pi, 240, endpoint=False)
_GRID_SPACING = 20


class Shape(NamedTuple):
    """Polygons whose vertices are complex numbers within the unit circle."""

    solids: list[np.ndarray]
    holes: list[np.ndarray]


def _build_circle(radius: float | np.ndarray, centre: complex = 0) -> np.ndarray:
    return centre + radius * np.exp(1j * _ANGLES)


def _build_rectangle(left: float, right: float, bottom: float, top: float) -> np.ndarray:
    return np.array([left + bottom * 1j, right + bottom * 1j, right + top * 1j, left + top * 1j])


def _build_gear(variation: float) -> Shape:
    tooth_count = 8 + int(6 * variation)
    tooth_profile = np.clip(3 * np.sin(_ANGLES * tooth_count), -1, 1)
    outline = _build_circle(0.8 + 0.12 * tooth_profile)
    return Shape([outline], [_build_circle(0.18 + 0.1 * variation)])


def _build_washer(variation: float) -> Shape:
    return Shape([_build_circle(0.85)], [_build_circle(0.38 + 0.2 * variation)])


def _build_nut(variation: float) -> Shape:
    hexagon = _build_circle(0.9)[:: len(_ANGLES) // 6]
    return Shape([hexagon], [_build_circle(0.32 + 0.14 * variation)])


def _build_bolt(variation: float) -> Shape:
    radius = 0.14 + 0.06 * variation
    head = _build_rectangle(-0.9, -0.6, -0.38, 0.38)
    shank = _build_rectangle(-0.7, 0.9, -radius, radius)
    threads = [
        _build_rectangle(x, x + 0.06, -radius - 0.05, radius + 0.05)
        for x in np.arange(-0.1, 0.9, 0.13)
    ]
    return Shape([head, shank, *threads], [])


def _build_bracket(variation: float) -> Shape:
    inner, outer = -0.25 + 0.12 * variation, 0.68
    arms = [
        _build_rectangle(-outer, inner, -outer, outer),
        _build_rectangle(-outer, outer, -outer, inner),
    ]
    middle = (inner - outer) / 2
    hole_centres = complex(middle, 0.45), complex(0.45, middle), complex(middle, middle)
    return Shape(arms, [_build_circle(0.1, centre) for centre in hole_centres])


def _build_wrench(variation: float) -> Shape:
    half_width = 0.09 + 0.04 * variation
    handle = _build_rectangle(-0.7, 0.6, -half_width, half_width)
    solids = [handle, _build_circle(0.33, 0.62), _build_circle(0.23, -0.72)]
    return Shape(solids, [_build_rectangle(0.58, 1, -0.15, 0.15), _build_circle(0.11, -0.72)])


def _build_spring(variation: float) -> Shape:
    axial_positions = np.linspace(-0.75, 0.75, 400)
    phases = axial_positions * (22 + 8 * variation)
    wire_points = axial_positions + 0.1 * np.cos(phases) + 0.36j * np.sin(phases)
    return Shape([_build_circle(0.035, point) for point in wire_points], [])


def _render_photograph(mask: Image.Image, rng: Generator) -> Image.Image:
    """Render grey metal, with a shadow, on a speckled green conveyor belt."""
    belt = rng.normal(rng.normal((60, 110, 80), 10), 22, (_CANVAS_SIZE, _CANVAS_SIZE, 3))
    image = Image.fromarray(belt.clip(0, 255).astype(np.uint8))
    image.paste((15, 30, 20), (5, 6), mask.filter(ImageFilter.GaussianBlur(4)))
    gradient = Image.linear_gradient("L").rotate(90 * int(rng.integers(4))).resize(mask.size)
    image.paste(ImageOps.colorize(gradient, "#8a8a90", "#ececf0"), mask)
    return image


def _render_blueprint(mask: Image.Image, rng: Generator) -> Image.Image:
    """Render a white outline on a blue grid."""
    image = Image.new("RGB", mask.size, (25, 65, 150))
    canvas = ImageDraw.Draw(image)
    for offset in range(int(rng.integers(_GRID_SPACING)), _CANVAS_SIZE, _GRID_SPACING):
        for line in ((offset, 0, offset, _CANVAS_SIZE), (0, offset, _CANVAS_SIZE, offset)):
            canvas.line(line, (70, 110, 190), 2)
    image.paste("white", mask.filter(ImageFilter.FIND_EDGES).filter(ImageFilter.MaxFilter(3)))
    return image


def _render_x_ray(mask: Image.Image, rng: Generator) -> Image.Image:
    """Render a blurred silhouette with Gaussian noise."""
    attenuation = np.asarray(mask.filter(ImageFilter.GaussianBlur(2.5))) * rng.uniform(0.45, 0.7)
    return Image.fromarray(rng.normal(200 - attenuation, 24).clip(0, 255).astype(np.uint8))


# By class. The argument, from 0 to 1, varies the part's proportions.
SHAPE_BUILDERS: dict[str, Callable[[float], Shape]] = {
    "bolt": _build_bolt,
    "bracket": _build_bracket,
    "gear": _build_gear,
    "nut": _build_nut,
    "washer": _build_washer,
    "wrench": _build_wrench,
    NOVEL_CLASS: _build_spring,
}
# By domain.
RENDERERS = {"camera": _render_photograph, "drawing": _render_blueprint, "x_ray": _render_x_ray}


def draw_part(class_name: str, domain: str, rng: Generator) -> Image.Image:
    """Return a square image of one part, with a random size, rotation and position."""
    radius = _CANVAS_SIZE / 2 * rng.uniform(0.65, 0.92)
    scale_and_rotation = radius * np.exp(2j * np.pi * rng.random())
    centre = complex(*(_CANVAS_SIZE / 2 + rng.uniform(-8, 8, 2)))
    shape = SHAPE_BUILDERS[class_name](rng.random())
    mask = Image.new("L", (_CANVAS_SIZE, _CANVAS_SIZE))
    canvas = ImageDraw.Draw(mask)
    for polygons, fill in ((shape.solids, 255), (shape.holes, 0)):
        for polygon in polygons:
            canvas.polygon((centre + scale_and_rotation * polygon).view(float).tolist(), fill)
    image = RENDERERS[domain](mask, rng)
    return image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.LANCZOS)
