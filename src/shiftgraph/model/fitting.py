"""`fit`: data to a model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from shiftgraph.data.detections import has_detections
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import FLOAT_PRECISION
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.names import AUTO, UNKNOWN
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import get_image_sources
from shiftgraph.methods.base import Method
from shiftgraph.methods.dataset import TrainingContext
from shiftgraph.methods.incremental import IncrementalMethod
from shiftgraph.methods.limits import validate_grid_size
from shiftgraph.methods.presets import get_preset
from shiftgraph.methods.registry import create_method, get_method_name
from shiftgraph.methods.training_state import TrainingState
from shiftgraph.methods.training_state.duplicates import drop_duplicate_samples
from shiftgraph.methods.training_state.state import DomainClasses
from shiftgraph.model.adaptation import add_site_files, add_table, load_update_table
from shiftgraph.model.domain_classes import DomainClassesLike, load_domain_classes
from shiftgraph.model.embedding import EncoderLike, embed_training_samples, resolve_encoder
from shiftgraph.model.model import Model
from shiftgraph.model.patch_training import fit_patch_detector, validate_normal_class
from shiftgraph.model.site_statistics import split_site_files
from shiftgraph.utils.extras import require_extra
from shiftgraph.utils.formatting import format_list
from shiftgraph.utils.progress import logger

_MISSING_VALUE_SPELLINGS = {"NA", "nan", "NaN", "null", "NULL", "None"}


def fit(
    data: Data,
    *,
    method: str | Method | None = None,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    fine_tune: bool = False,
    seed: int | None = None,
    domain: str | None = None,
    folders: str | None = None,
    domain_classes: DomainClassesLike = None,
    normal_class: str | None = AUTO,
    checkpoint: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> Model:
    """Fit one classifier that predicts every class at every site.

    Args:
        data: A directory, a table, a DataFrame, embeddings or a .site file, or a list of them.
        method: A method's name, or an instance with its settings, which is copied.
        encoder: A timm model's name or directory. By default the one that made the data's
            embeddings, or else the default encoder.
        image_size: The encoder's input size, in pixels on a side.
        fine_tune: Train the encoder too. That takes minutes, and needs the images.
        seed: For the methods that train by gradient descent.
        domain: The site of the rows that name none.
        folders: Whether a one-level tree holds "classes" or "domains".
        domain_classes: The only classes that occur at some sites, as in
            `{"camera_3": ["kudu", "empty"]}` or a table with the columns domain and label. A site
            that is not listed may have any class.
        normal_class: The class of the good parts, whose images are also searched for small
            defects, or None for no such search. By default a class named like `good`, or one that
            has 80% of the labels.
        checkpoint: A file from which interrupted training resumes.
        preset: "paper" supplies the encoder, fine-tuning and settings of the method's paper,
            where none are given.
        settings: The method's settings by name. They override those of `method` and `preset`.
        device: Where to encode: "cpu", "cuda", "cuda:N" or "mps". By default the fastest.
        options: How to read `data`, such as `columns={"label": "dx"}`. See `ReadOptions`. The
            model remembers `groups_per_site`.

    Returns:
        The model, which is not yet saved. Its `verdict` assesses its accuracy.

    Raises:
        ShiftgraphError: If the data cannot be read, or the method cannot be fitted on it.
    """
    method = resolve_method(method, seed)
    preset_options = get_preset(preset, method)
    method = create_method(preset_options.apply(method), settings)
    fine_tune = fine_tune or preset_options.fine_tune
    groups_per_site = options.get("groups_per_site", False)
    if domain_classes is not None and not isinstance(method, IncrementalMethod):
        raise ShiftgraphError("Only the default method supports `domain_classes=`.")

    site_files, image_sources = split_site_files(data)
    if site_files:
        if fine_tune or not isinstance(method, IncrementalMethod):
            raise ShiftgraphError(
                "A .site file holds no images, so it needs the default method, without "
                "`fine_tune=True`."
            )
        encoder = resolve_encoder(site_files[0].encoder_id, encoder, image_size, device)
        encoder_id = site_files[0].encoder_id if encoder is None else encoder.encoder_id
        state = TrainingState.create_empty(site_files[0].statistics.feature_count)
        state = add_site_files(state, site_files, encoder_id)
        table = None
        if image_sources is not None:
            table = load_update_table(state, image_sources, domain, folders, options, None)
        state, added = add_table(state, table, encoder, encoder_id, groups_per_site, domain_classes)
        normal_class = validate_normal_class(normal_class, state.classes)
        if added is not None:  # .site files hold no samples for drift detection
            encoder_id = added.encoder_id
        model = Model(method.fit_from_state(state), encoder, encoder_id, None, groups_per_site)
        if added is None:
            return model
        model.uses_crops = has_detections(added.path, added.no_detection)
        return add_patch_detector(model, added, normal_class)

    table = load_training_samples(image_sources or [], domain=domain, folders=folders, **options)
    validate_training_table(table, method, fine_tune)
    normal_class = validate_normal_class(normal_class, _list_classes(table))
    declarations = None
    if domain_classes is not None:
        declarations = load_domain_classes(
            domain_classes, _list_classes(table), set(table["domain"])
        )
    samples, encoder = embed_training_samples(
        table, encoder or preset_options.encoder, image_size, device
    )
    if not isinstance(method, IncrementalMethod):  # whose training state deduplicates
        samples = drop_duplicate_samples(samples)
    model = fit_samples(
        samples,
        encoder,
        method,
        fine_tune,
        checkpoint,
        groups_per_site=groups_per_site,
        domain_classes=declarations,
    )
    _warn_about_suspect_classes(model.training_state)
    return add_patch_detector(model, samples, normal_class)


def add_patch_detector(
    model: Model, samples: EmbeddedSamples, normal_class: str | None = AUTO
) -> Model:
    """Return a model of `fit_samples` with the patch detector that `fit` gives it, if any."""
    detector = fit_patch_detector(model.method, model.encoder, samples, normal_class)
    return model if detector is None else model.with_patch_detector(detector)


def fit_samples(
    samples: EmbeddedSamples,
    encoder: Encoder | None,
    method: Method | None = None,
    fine_tune: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    groups_per_site: bool = False,
    domain_classes: DomainClasses | None = None,
    is_provisional: bool = False,
) -> Model:
    """Fit `method` in place, or the default method, on readable samples that all have a domain.

    `groups_per_site` says that the samples' groups are qualified by their domain.
    `is_provisional` is as in `TrainingContext`. The other arguments are those of `fit`.
    """
    method = method or create_method(None)
    trainable_encoder = checkpoint_file = None
    if fine_tune:
        if encoder is None or (pd.isna(samples.path) & pd.isna(samples.image)).any():
            raise ShiftgraphError("Fine-tuning needs the images. Give them instead of features.")
        require_extra("torch", "Fine-tuning")
        from shiftgraph.encoding.pytorch.trainable_encoder import TrainableEncoder

        trainable_encoder = TrainableEncoder(encoder, get_image_sources(vars(samples)))
    if checkpoint:
        require_extra("torch", "Checkpointing")
        from shiftgraph.methods.gradient.checkpoint import CheckpointFile

        checkpoint_file = CheckpointFile(Path(checkpoint))

    context = TrainingContext(
        trainable_encoder, checkpoint_file, samples.digest, domain_classes, is_provisional
    )
    method.fit(samples.x, samples.label, samples.domain, samples.group, context)
    if trainable_encoder is not None:
        encoder = trainable_encoder.get_final_encoder()
    encoder_id = samples.encoder_id if encoder is None else encoder.encoder_id
    # Fine-tuning encodes the images again, with PyTorch.
    precisions = FLOAT_PRECISION if fine_tune else samples.encoder_id.precisions
    encoder_id = encoder_id.with_precisions(precisions)
    uses_crops = has_detections(samples.path, samples.no_detection)
    return Model(method, encoder, encoder_id, None, groups_per_site, uses_crops=uses_crops)


def resolve_method(method: str | Method | None, seed: int | None) -> Method:
    """Return a new unfitted method, or raise if it is not one that a model can hold."""
    method = create_method(method, seed=seed)
    if not isinstance(method, Method):
        name = get_method_name(method)
        raise ShiftgraphError(f"{name} must subclass shiftgraph.Method to make a model.")
    return method


def validate_training_table(table: pd.DataFrame, method: Method, fine_tune: bool) -> None:
    """Raise, before any encoding, if `method` cannot be fitted on the sample table."""
    is_unlabelled = table["label"].isna()
    if is_unlabelled.all():
        raise ShiftgraphError(
            "No image has a label, and fitting needs some. Put images in SITE/CLASS directories, "
            'or name a table\'s column with `columns={"label": "HEADER"}`.'
        )
    classes = _list_classes(table)
    method.validate_classes(classes)
    validate_grid_size(len(classes), table["domain"].nunique())
    method.validate_run(fine_tune, is_unlabelled.any())


def _list_classes(table: pd.DataFrame) -> list[str]:
    return sorted(set(table["label"].dropna()) - {UNKNOWN})


def _warn_about_suspect_classes(state: TrainingState) -> None:
    index = state.index
    class_sizes = np.bincount(index.label_indices[index.has_class], minlength=len(index.classes))
    if len(singletons := index.classes[class_sizes == 1]):
        names = format_list(singletons)
        logger.warning("Only one image is labelled %s. Check the spelling, or add more.", names)
    if missing_values := sorted(_MISSING_VALUE_SPELLINGS.intersection(index.classes)):
        names = format_list(missing_values)
        logger.warning("%s is learned as a class. For no label, leave the cell empty.", names)
