"""Draws docs/defects.png: drawn washers, and the heat maps of a model that saw only good ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

import shiftgraph as sg
from shiftgraph.imaging.overlays import draw_overlay

SIZE = 280
TRAINING_IMAGE_COUNT = 40
DEFECTS = ("none", "scratch", "pit", "chip")
BELT_COLOUR = (38, 52, 48)


def draw_washer(rng: np.random.Generator, defect: str = "none") -> Image.Image:
    x, y = SIZE / 2 + rng.normal(0, 3, 2)
    radii = np.hypot(*(np.indices((SIZE, SIZE)) - np.array([y, x])[:, None, None]))
    grooves = np.interp(radii, np.arange(SIZE), rng.normal(rng.normal(175, 8), 5, SIZE))
    pixels = np.where(((radii > 45) & (radii < 120))[..., None], grooves[..., None], BELT_COLOUR)
    image = Image.fromarray((pixels + rng.normal(0, 2, (SIZE, SIZE, 1))).astype(np.uint8))
    canvas = ImageDraw.Draw(image)
    if defect == "scratch":
        canvas.line((x + 50, y - 78, x + 68, y - 62, x + 92, y - 50), (105, 105, 105), 1)
    elif defect == "pit":
        canvas.circle((x - 62, y + 55), 3, (85, 80, 75))
    elif defect == "chip":
        canvas.regular_polygon((x - 86, y - 86, 9), 5, fill=BELT_COLOUR)
    return image.filter(ImageFilter.GaussianBlur(0.6))


def main() -> None:
    rng = np.random.default_rng(0)
    good_images = [draw_washer(rng) for _ in range(TRAINING_IMAGE_COUNT)]
    model = sg.fit(pd.DataFrame({"image": good_images, "label": "good"}))
    images = [draw_washer(rng, defect) for defect in DEFECTS]
    panels = []
    for image, explanation in zip(images, model.explain(images), strict=True):
        assert explanation.heatmap is not None
        overlay = Image.fromarray(draw_overlay(np.asarray(image), explanation.heatmap))
        ImageDraw.Draw(overlay).text((8, 6), str(explanation.label), "white", font_size=18)
        panels.append(np.vstack([image, overlay]))
    picture = Image.fromarray(np.hstack(panels)).quantize(128)
    picture.save(Path(__file__).parents[1] / "docs/defects.png", optimize=True)


if __name__ == "__main__":
    main()
