"""Other ways to turn image files into embeddings, for comparison.

Each computes timm's embedding without the texture, which is a little less work than ours. Building
or compiling its network is not timed.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms

from shiftgraph.encoding.config import TEXTURE_SUFFIX
from shiftgraph.utils.parallel import get_compute_thread_count
from shiftgraph.utils.torch_devices import get_fastest_device

EmbeddingLoop = Callable[[], torch.Tensor]
IMAGE_SIZE = 224
OPENVINO_BATCH_SIZE = 4
BUILD_DIRECTORY = Path(__file__).resolve().parent.parent / "build"


def create_timm_network(name: str) -> torch.nn.Module:
    options = {"img_size": IMAGE_SIZE} if "vit" in name else {}
    name = name.removesuffix(TEXTURE_SUFFIX)
    return timm.create_model(name, pretrained=True, num_classes=0, **options).eval()


def create_normalisation(name: str) -> transforms.Normalize:
    config = timm.get_pretrained_cfg(name.removesuffix(TEXTURE_SUFFIX))
    return transforms.Normalize(config.mean, config.std)


def create_loader(
    paths: list[str], batch_size: int, worker_count: int, to_tensor: list, pin_memory: bool = False
) -> DataLoader:
    """Return a loader that resizes each image and then applies the transforms `to_tensor`."""
    resize = transforms.Resize((IMAGE_SIZE, IMAGE_SIZE), transforms.InterpolationMode.BICUBIC)
    transform = transforms.Compose([resize, *to_tensor])

    def load_batch(batch_paths: list[str]) -> torch.Tensor:
        return default_collate([transform(Image.open(path).convert("RGB")) for path in batch_paths])

    return DataLoader(
        paths,
        batch_size,
        num_workers=worker_count,
        collate_fn=load_batch,
        pin_memory=pin_memory,
        multiprocessing_context="fork",
    )


def build_timm_loop(
    name: str,
    paths: list[str],
    worker_count: int,
    batch_size: int,
    dtype: torch.dtype,
    as_bytes: bool,
) -> EmbeddingLoop:
    """With `as_bytes`, the workers send uint8 pixels and the device normalises them."""
    device = get_fastest_device()
    pin_memory = torch.cuda.is_available() and dtype != torch.float32
    network, normalise = create_timm_network(name).to(device, dtype), create_normalisation(name)
    to_tensor = [transforms.PILToTensor()] if as_bytes else [transforms.ToTensor(), normalise]

    def encode_batch(images: torch.Tensor) -> torch.Tensor:
        images = images.to(device, non_blocking=pin_memory)
        return network((normalise(images / 255) if as_bytes else images).to(dtype))

    @torch.inference_mode()
    def run_loop() -> torch.Tensor:
        loader = create_loader(paths, batch_size, worker_count, to_tensor, pin_memory)
        return torch.cat([encode_batch(images) for images in loader]).float().cpu()

    return run_loop


def build_plain_loop(name: str, paths: list[str]) -> EmbeddingLoop:
    """Float32, in batches of 32."""
    worker_count = min(8, get_compute_thread_count())
    return build_timm_loop(name, paths, worker_count, 32, torch.float32, as_bytes=False)


def build_tuned_loop(name: str, paths: list[str], as_bytes: bool = False) -> EmbeddingLoop:
    """Bfloat16, with a worker per core. A CPU is fastest on batches that fit in its cache."""
    worker_count = get_compute_thread_count()
    max_batch_size = 128 if torch.cuda.is_available() else 8
    batch_size = min(max_batch_size, len(paths) // (2 * worker_count) or 1)
    return build_timm_loop(name, paths, worker_count, batch_size, torch.bfloat16, as_bytes)


def export_timm_network(name: str) -> Path:
    """Return an ONNX file in build/, which is reused because the export is slow."""
    path = BUILD_DIRECTORY / f"{name}.onnx"
    if not path.exists():
        example = torch.zeros(OPENVINO_BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE)
        program = torch.onnx.export(
            create_timm_network(name), (example,), input_names=["images"], verbose=False
        )
        BUILD_DIRECTORY.mkdir(exist_ok=True)
        path.write_bytes(program.model_proto.SerializeToString())
    return path


def build_openvino_loop(name: str, paths: list[str]) -> EmbeddingLoop:
    """OpenVINO in throughput mode, at its default precision: bfloat16 if the CPU has it."""
    assert len(paths) % OPENVINO_BATCH_SIZE == 0, "the graph has a static shape, which is faster"
    sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a stub that sends nothing
    import openvino

    core, thread_count = openvino.Core(), get_compute_thread_count()
    options = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_NUM_THREADS": thread_count}
    compiled = core.compile_model(core.read_model(export_timm_network(name)), "CPU", options)
    to_tensor = [transforms.ToTensor(), create_normalisation(name)]

    def run_loop() -> torch.Tensor:
        queue, outputs = openvino.AsyncInferQueue(compiled), {}

        def store_output(request: openvino.InferRequest, batch_index: int) -> None:
            outputs[batch_index] = request.get_output_tensor().data.copy()

        queue.set_callback(store_output)
        loader = create_loader(paths, OPENVINO_BATCH_SIZE, thread_count, to_tensor)
        for batch_index, images in enumerate(loader):
            queue.start_async({"images": images.numpy()}, batch_index)
        queue.wait_all()
        return torch.from_numpy(np.concatenate([outputs[index] for index in sorted(outputs)]))

    return run_loop
