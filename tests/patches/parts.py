"""Drawn parts: a brushed plate, optionally with one small defect at `DEFECT_CENTRE`."""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 160, 96
DEFECT_CENTRE = 120, 28  # x, y


def draw_part(rng, defect=None):
    grey = rng.normal(150, 10) + rng.normal(0, 6, (HEIGHT, 1)) + rng.normal(0, 2, (HEIGHT, WIDTH))
    image = Image.fromarray(grey.astype(np.uint8)).convert("RGB")
    x, y = DEFECT_CENTRE
    if defect == "spot":
        ImageDraw.Draw(image).ellipse((x - 4, y - 4, x + 4, y + 4), "#202020")
    elif defect == "cross":
        ImageDraw.Draw(image).line((x - 9, y - 9, x + 9, y + 9, x, y, x - 9, y + 9), "red", 2)
    return image


def write_parts(directory, count, rng, defect=None):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [str(directory / f"{index}.png") for index in range(count)]
    for path in paths:
        draw_part(rng, defect).save(path)
    return pd.DataFrame({"path": paths})
