from types import SimpleNamespace

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

import shiftgraph as sg
from shiftgraph.patches.attribution import attribute_by_occlusion


def test_occlusion_peaks_on_the_cell_that_raises_the_score():
    encoder = SimpleNamespace(encode=lambda pixels: pixels.mean(axis=(1, 2)))
    pixels = np.full((36, 36, 3), 100, np.uint8)
    pixels[6:12, 24:30, 0] = 255
    attribution = attribute_by_occlusion(encoder, pixels, lambda embeddings: embeddings[:, 0])
    assert np.argwhere(attribution > 0).tolist() == [[1, 4]]


def test_class_heatmap_peaks_on_the_object(dinov2):
    rng = np.random.default_rng(0)

    def draw_shape(label, x, y):
        image = Image.fromarray(rng.normal(200, 2, (84, 84, 3)).astype(np.uint8))
        side_count = 3 if label == "triangle" else 24
        ImageDraw.Draw(image).regular_polygon((int(x), int(y), 15), side_count, fill="navy")
        return image

    labels = ["triangle", "disc"] * 12
    images = [draw_shape(label, *rng.integers(18, 66, 2)) for label in labels]
    model = sg.fit(pd.DataFrame({"image": images, "label": labels}), encoder=dinov2)
    model.method.set_params(unknown_threshold=1)
    for explanation in model.explain([draw_shape(label, 63, 21) for label in labels[:2]]):
        row, column = np.unravel_index(explanation.heatmap.argmax(), explanation.heatmap.shape)
        assert (explanation.heatmap_kind, row <= 2, column >= 3) == ("class", True, True)
