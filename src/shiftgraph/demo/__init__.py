"""The demo: fit and evaluate on synthetic images of machine parts at three sites."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from shiftgraph.demo.drawing import IMAGE_SIZE, NOVEL_CLASS, RENDERERS, SHAPE_BUILDERS, draw_part
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.evaluation.results import EvaluationResult
from shiftgraph.model.embedding import EncoderLike
from shiftgraph.model.fitting import fit

# Images per cell.
_LABELLED_COUNT = 16
_UNLABELLED_COUNT = 8
_TEST_COUNT = 8


def run_demo(
    output_directory: Path | None = None, encoder: EncoderLike = None
) -> dict[str, EvaluationResult]:
    """Return the test metrics of the default method and of pooled logistic regression, by title.

    Args:
        output_directory: Receives `train`, `test` and `model`. By default they are deleted.
        encoder: As for `fit`.

    Raises:
        ShiftgraphError: `output_directory` exists, and is not an empty directory.
    """
    if output_directory is not None:
        _validate_empty_directory(output_directory)
    if not isinstance(encoder, Encoder):
        encoder = Encoder.from_pretrained(encoder, IMAGE_SIZE)
    with ExitStack() as stack:
        directory = output_directory or Path(stack.enter_context(TemporaryDirectory()))
        write_demo_images(directory)
        model = fit(directory / "train", encoder=encoder)
        model.save(directory / "model")
        baseline = fit(directory / "train", encoder=encoder, method="logistic")
        return {
            "shiftgraph": model.evaluate(directory / "test"),
            "pooled logistic regression": baseline.evaluate(directory / "test"),
        }


def write_demo_images(directory: Path) -> None:
    """Write `train` and `test`. Each site labels two of six classes; none labels the seventh."""
    rng = np.random.default_rng(0)
    known_classes = [name for name in SHAPE_BUILDERS if name != NOVEL_CLASS]
    for domain_index, domain in enumerate(RENDERERS):
        labelled_classes = known_classes[domain_index :: len(RENDERERS)]
        for class_name in SHAPE_BUILDERS:
            image_counts = {
                directory / "train" / domain / "unlabelled": _UNLABELLED_COUNT,
                directory / "test" / domain / class_name: _TEST_COUNT,
            }
            if class_name in labelled_classes:
                image_counts[directory / "train" / domain / class_name] = _LABELLED_COUNT
            for subdirectory, image_count in image_counts.items():
                subdirectory.mkdir(parents=True, exist_ok=True)
                for _ in range(image_count):
                    image = draw_part(class_name, domain, rng)
                    image.save(subdirectory / f"{rng.bytes(5).hex()}.png")


def _validate_empty_directory(directory: Path) -> None:
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise ShiftgraphError(f"{directory} is in use. Give the demo a new or empty directory.")
