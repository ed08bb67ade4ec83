import asyncio
import io
import time
from threading import Event, Lock

import numpy as np
import tifffile
from PIL import Image

from server.uploads import encode_png
from shiftgraph.imaging.decoding import open_image, resize_bicubic
from shiftgraph.server import image_decoder
from shiftgraph.server.image_decoder import ImageDecoder
from shiftgraph.server.limits import Limits

IMAGE_SIZE = 8


def decode_files(limits, contents):
    async def decode_concurrently():
        return await asyncio.gather(
            *(decoder.decode_file(c, IMAGE_SIZE, resize_bicubic) for c in contents)
        )

    decoder = ImageDecoder(limits, thread_count=8)
    try:
        return asyncio.run(decode_concurrently())
    finally:
        decoder.close()


def get_peak_bytes(content):
    return open_image(io.BytesIO(content), IMAGE_SIZE).peak_memory_bytes


def test_decoded_size_limit_counts_bit_depth_and_applies_before_decoding(monkeypatch):
    decoded_sizes = []
    monkeypatch.setattr(
        image_decoder,
        "decode_image",
        lambda image, *_: decoded_sizes.append(image.decoded_bytes) or 0,
    )
    contents = []
    for dtype in (np.uint8, np.uint16):
        file = io.BytesIO()
        tifffile.imwrite(file, np.zeros((500, 500, 3), dtype), compression="zlib")
        contents.append(file.getvalue())

    _, failure = decode_files(Limits(max_decoded_bytes=1_200_000), contents)

    assert failure.is_too_large and "decoded image is over the limit" in failure.message
    assert len(decoded_sizes) == 1


def test_concurrent_decoding_stays_within_budget_plus_one_image(monkeypatch):
    content, lock = encode_png(), Lock()
    active_images, concurrency_samples = [], []

    def decode_slowly(image, *_):
        with lock:
            active_images.append(image)
            concurrency_samples.append(len(active_images))
        time.sleep(0.02)
        with lock:
            active_images.remove(image)
        return np.zeros(1)

    monkeypatch.setattr(image_decoder, "decode_image", decode_slowly)
    results = decode_files(
        Limits(decoding_budget_bytes=3 * get_peak_bytes(content)), [content] * 16
    )

    assert all(isinstance(result, np.ndarray) for result in results)
    assert max(concurrency_samples) <= 3 + 1


def test_large_images_do_not_block_a_small_one(monkeypatch):
    small, large, small_decoded = encode_png(), encode_png(size=(200, 200)), Event()

    def decode_small_first(image, *_):
        if image.width < 200:
            small_decoded.set()
        return small_decoded.wait(timeout=60)

    monkeypatch.setattr(image_decoder, "decode_image", decode_small_first)
    limits = Limits(decoding_budget_bytes=get_peak_bytes(large))
    assert decode_files(limits, [large] * 12 + [small]) == [True] * 13


def test_default_limits_accept_a_30_megapixel_image():
    file = io.BytesIO()
    Image.new("L", (6000, 5000)).save(file, "JPEG")
    (pixels,) = decode_files(Limits(), [file.getvalue()])
    assert pixels.shape == (IMAGE_SIZE, IMAGE_SIZE, 3)
