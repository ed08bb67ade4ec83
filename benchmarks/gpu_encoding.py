"""Encoding on an NVIDIA GPU: python benchmarks/gpu_encoding.py DATA [PART ...]

Run it on an idle machine. The part `rounding` needs no GPU.
"""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from encoding_speed import embed_uncached
from field_datasets import create_large_jpeg, sample_image_paths
from harness import Metrics, measure_seconds, run_parts
from peers import build_plain_loop, build_tuned_loop
from PIL import Image
from torchvision.io import decode_jpeg

from shiftgraph.defaults import DEFAULT_ENCODER
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pytorch.module import EncoderModule
from shiftgraph.encoding.pytorch.optimization import convert_to_float16
from shiftgraph.encoding.pytorch.resizing import resize_vectorised
from shiftgraph.imaging.loading import load_pixels
from shiftgraph.utils.parallel import count_cpu_cores, map_in_threads

IMAGE_SIZE = 224
JFIF_HEADER_BYTES = 20
AGREEMENT_IMAGES_PER_SET = 10


class Workload(NamedTuple):
    width: int
    height: int
    file_count: int
    distinct_image_count: int


WORKLOADS = {
    "500 x 375": Workload(500, 375, 30_000, 100),
    "12 megapixels": Workload(4000, 3000, 640, 16),
}
REFERENCE_LOOPS = {
    "plain loop": build_plain_loop,
    "tuned loop": build_tuned_loop,
    "tuned loop, 8-bit": partial(build_tuned_loop, as_bytes=True),
}


def write_jpegs(data: Path, output_directory: Path, workload: Workload) -> list[str]:
    """The images repeat, but a JPEG comment gives each file its own digest."""
    enlarge = partial(create_large_jpeg, width=workload.width, height=workload.height)
    source_paths = sample_image_paths(data, workload.distinct_image_count)
    contents = list(map_in_threads(enlarge, source_paths, count_cpu_cores()))
    paths = [output_directory / f"{index}.jpg" for index in range(workload.file_count)]
    for index, path in enumerate(paths):
        content = contents[index % len(contents)]
        comment = b"\xff\xfe\x00\x0a%08d" % index
        path.write_bytes(content[:JFIF_HEADER_BYTES] + comment + content[JFIF_HEADER_BYTES:])
    return list(map(str, paths))


def compare_throughput(encoder: Encoder, paths: list[str]) -> Metrics:
    """Return images per second. shiftgraph runs before each loop, and its result is the median."""
    own_rates, loop_rates = [], {}
    for name, build_loop in REFERENCE_LOOPS.items():
        own_rates.append(len(paths) / measure_seconds(partial(embed_uncached, encoder, paths)))
        build_loop(DEFAULT_ENCODER, paths[:2])()  # loads its kernels outside the timing
        loop_rates[name] = len(paths) / measure_seconds(build_loop(DEFAULT_ENCODER, paths))
    median_rate = float(np.median(own_rates))
    return {
        "shiftgraph": median_rate,
        "shiftgraph, slowest run": min(own_rates),
        **loop_rates,
        **{f"speed-up over the {name}": median_rate / rate for name, rate in loop_rates.items()},
    }


def measure_speed(data: Path) -> dict[str, Metrics]:
    encoder = Encoder.from_pretrained(device="cuda")
    encoder.prepare()  # initialises CUDA, which the loops' timings also exclude
    results = {}
    for name, workload in WORKLOADS.items():
        with TemporaryDirectory() as directory:
            results[name] = compare_throughput(
                encoder, write_jpegs(data, Path(directory), workload)
            )
    return results


def load_pixels_with_pillow(path: str) -> np.ndarray:
    return load_pixels(path, IMAGE_SIZE)


def load_pixels_with_nvjpeg(path: str) -> np.ndarray:
    """nvJPEG's best case: every step after decoding is Pillow's."""
    content = Path(path).read_bytes()
    header = Image.open(io.BytesIO(content))
    if header.format != "JPEG" or header.mode == "CMYK":
        return load_pixels(path, IMAGE_SIZE)
    decoded = decode_jpeg(torch.frombuffer(bytearray(content), dtype=torch.uint8), "RGB", "cuda")
    torch.cuda.synchronize()
    image = Image.fromarray(decoded.permute(1, 2, 0).cpu().numpy())
    image.info["exif"] = header.getexif().tobytes()
    header.draft(None, (3 * IMAGE_SIZE, 3 * IMAGE_SIZE))  # Pillow reduces a large JPEG to this
    return load_pixels(image.reduce(round(image.width / header.width)), IMAGE_SIZE)


def load_pixels_with_rounding_noise(path: str) -> np.ndarray:
    """Simulate a decoder that rounds one pixel in twenty the other way."""
    values = np.asarray(Image.open(path).convert("RGB"))
    noise_shape = (*values.shape[:2], 1)
    noise = np.random.default_rng(0).choice([-1, 0, 1], noise_shape, p=[0.025, 0.95, 0.025])
    return load_pixels((values + noise).clip(0, 255).astype(np.uint8), IMAGE_SIZE)


@torch.inference_mode()
def embed_with_module(
    module: EncoderModule,
    paths: list[str],
    load: Callable[[str], np.ndarray] = load_pixels_with_pillow,
) -> torch.Tensor:
    """Return the module's embeddings of the pixels that `load` gives, without TensorFloat-32."""
    pixels = torch.from_numpy(np.stack([load(path) for path in paths]))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return torch.cat([module(batch).cpu() for batch in pixels.split(16)])


def summarise_cosines(embeddings: torch.Tensor, expected: torch.Tensor) -> Metrics:
    cosines = torch.cosine_similarity(embeddings.double(), expected.double())
    return {
        "lowest cosine": float(cosines.min()),
        "fraction under 0.999": float((cosines < 0.999).double().mean()),
    }


def sample_jpeg_paths(data: Path) -> list[str]:
    paths = []
    rng = np.random.default_rng(0)
    for directory in (
        data / "office",
        data / "pacs",
        data / "ham10000",
        *sorted(data.glob("field/*")),
    ):
        jpeg_paths = sorted(map(str, directory.rglob("*.jpg")))
        paths += rng.permutation(jpeg_paths)[:AGREEMENT_IMAGES_PER_SET].tolist()
    return paths


def measure_agreement(data: Path) -> dict[str, Metrics]:
    """Compare embeddings with those from float32 on Pillow's pixels."""
    paths = sample_jpeg_paths(data)
    encoder = Encoder.from_pretrained(device="cuda")
    module = EncoderModule(encoder.config, encoder.weights).to("cuda")
    expected = embed_with_module(module, paths)
    embeddings_by_variant = {
        "GPU back end": embed_uncached(encoder, paths),
        "nvJPEG": embed_with_module(module, paths, load_pixels_with_nvjpeg),
    }
    return {
        variant: summarise_cosines(embeddings, expected)
        for variant, embeddings in embeddings_by_variant.items()
    }


def measure_rounding(data: Path) -> dict[str, Metrics]:
    """Measure on a CPU the effect of the GPU back end's arithmetic, and of a decoder's rounding."""
    paths = sample_jpeg_paths(data)
    encoder = Encoder.from_pretrained(device="cpu")
    module = EncoderModule(encoder.config, encoder.weights)
    expected = embed_with_module(module, paths)
    with_noise = embed_with_module(module, paths, load_pixels_with_rounding_noise)
    module.network = convert_to_float16(module.network, torch.zeros(1, 3, IMAGE_SIZE, IMAGE_SIZE))
    load_vectorised = partial(load_pixels, size=IMAGE_SIZE, resize=resize_vectorised)
    as_on_gpu = embed_with_module(module, paths, load_vectorised)
    return {
        "the vectorised resize and float16": summarise_cosines(as_on_gpu, expected),
        "one pixel in twenty off by one": summarise_cosines(with_noise, expected),
    }


if __name__ == "__main__":
    run_parts(
        "gpu-encoding", speed=measure_speed, agreement=measure_agreement, rounding=measure_rounding
    )
