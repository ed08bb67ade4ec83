"""Request bodies for the server's tests."""

import io

import numpy as np
from helpers import make_image


def encode_png(colour="red", seed=0, size=(24, 20), brightness=1):
    image = make_image(colour, np.random.default_rng(seed), size)
    file = io.BytesIO()
    image.point(lambda value: value * brightness).save(file, "PNG")
    return file.getvalue()


def build_form(*contents):
    """Return httpx's `files` argument, with the file names 0.png, 1.png and so on."""
    return [("files", (f"{index}.png", content)) for index, content in enumerate(contents)]
