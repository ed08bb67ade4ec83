"""An open workbench: the data set, its labels, the task scheduler and the background jobs."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from shiftgraph.data.embeddings import get_encoder_id, validate_same_encoder
from shiftgraph.data.groups import qualify_groups_by_domain
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.incremental import IncrementalMethod
from shiftgraph.model.adaptation import load_update_table
from shiftgraph.model.embedding import EncoderLike, resolve_table_encoder
from shiftgraph.model.model import Model, load
from shiftgraph.utils.atomic_write import PathOrUrl, resolve_local_directory
from shiftgraph.utils.formatting import format_list
from shiftgraph.utils.input_guard import protect_inputs
from shiftgraph.utils.progress import logger
from shiftgraph.workbench.background_jobs import BackgroundJobs
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.label_store import LabelStore
from shiftgraph.workbench.model_state import ImagePredictions, ModelState
from shiftgraph.workbench.output_directory import (
    LABELS_FILE,
    MODEL_DIRECTORY,
    RESULTS_FILE,
    OutputDirectory,
    open_output_directory,
    resolve_output_directory,
)
from shiftgraph.workbench.task_scheduler import TaskScheduler
from shiftgraph.workbench.tasks import Task, TaskKind


@dataclass(frozen=True)
class Session:
    """Everything that the HTTP routes use."""

    dataset: ImageDataset
    store: LabelStore
    model_state: ModelState
    scheduler: TaskScheduler
    jobs: BackgroundJobs
    output_directory: OutputDirectory

    def get_next_task(
        self, kind: TaskKind | None, skipped_indices: Sequence[int] = ()
    ) -> tuple[Task | None, bool]:
        """Return the next task, if any, and whether a background job may soon produce one."""
        was_pending = self._is_task_pending(kind)
        with self.store.lock:
            if skipped_indices:
                self.scheduler.skip_images(skipped_indices)
                self.jobs.task_generation.trigger()
            is_pending = was_pending or self._is_task_pending(kind)
            return self.scheduler.get_next_task(kind, is_pending), is_pending

    def _is_task_pending(self, kind: TaskKind | None) -> bool:
        # Upstream workers come first, so that none can finish and trigger one already checked.
        jobs = self.jobs
        if kind == "review":
            workers = [jobs.loading, jobs.prediction]
        elif kind == "label_issue":
            workers = [jobs.loading, jobs.training, jobs.label_audit]
        else:
            workers = [jobs.loading, jobs.task_generation]
        return any(worker.is_busy for worker in workers)


@contextmanager
def open_session(
    data: Data,
    output: PathOrUrl,
    *,
    model: Model | PathOrUrl | None = None,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    domain: str | None = None,
    folders: str | None = None,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> Iterator[Session]:
    """Read `data`, lock `output` and start the jobs. The arguments are `run_workbench`'s."""
    directory = resolve_output_directory(output)
    if model is not None and (encoder is not None or image_size is not None):
        raise ShiftgraphError(
            "`model=` has its own encoder. Leave out `encoder=` and `image_size=`."
        )
    base_model = None if model is None else _load_base_model(model, directory, device)
    with protect_inputs(directory / LABELS_FILE, directory / RESULTS_FILE):
        if base_model is None:
            table = load_training_samples(
                data, domain=domain, folders=folders, purpose="label", **options
            )
            encoder = resolve_table_encoder(table, encoder, image_size, device)
            dataset = ImageDataset(table, encoder, options.get("groups_per_site", False))
        else:
            dataset = _load_dataset_for_model(base_model, data, domain, folders, options)

    with open_output_directory(directory) as output_directory:
        model_classes = () if base_model is None else base_model.classes
        store = LabelStore(dataset, output_directory.event_log, model_classes)
        model_state = ModelState(base_model, ImagePredictions.create_empty(len(dataset)))
        scheduler = TaskScheduler(store, model_state)
        with closing(BackgroundJobs(store, scheduler, model_state, output_directory)) as jobs:
            yield Session(dataset, store, model_state, scheduler, jobs, output_directory)


def _load_base_model(model: Model | PathOrUrl, output_directory: Path, device: str | None) -> Model:
    if not isinstance(model, Model):
        model_directory = resolve_local_directory(model)
        written_directories = (output_directory, output_directory / MODEL_DIRECTORY)
        if model_directory.exists() and any(
            directory.exists() and directory.samefile(model_directory)
            for directory in written_directories
        ):
            raise ShiftgraphError(
                f"The workbench would change {model_directory}, which is the model to start from. "
                "Give another directory as `output=`."
            )
        model = load(model_directory, device=device)
    if not isinstance(model.method, IncrementalMethod):
        raise ShiftgraphError(
            "`model=` cannot learn more labels, because it was not fitted with the default method. "
            "Fit it again without `method=`."
        )
    return model


def _load_dataset_for_model(
    model: Model, data: Data, domain: str | None, folders: str | None, options: ReadOptions
) -> ImageDataset:
    """Read `data` as `adapt` would, and reject now what `model` could not predict."""
    only_domain = model.domains[0] if len(model.domains) == 1 else None
    table = load_update_table(
        model.training_state, data, domain, folders, options, only_domain, purpose="label"
    )
    validate_same_encoder(get_encoder_id(table), model.encoder_id)
    if model.encoder is None and table["embedding"].isna().any():
        raise ShiftgraphError(
            "`model=` was fitted on features and has no encoder. Give a table with an embedding "
            "in every row as `data`."
        )
    if table["domain_inferred"].any():
        logger.warning(
            "`data` names no site, so the adapted model gets the new site %s. If the images are "
            "from one of the model's sites, name it with `domain=`.",
            format_list(table.loc[table["domain_inferred"], "domain"].unique()),
        )
    groups_per_site = model.resolve_options(options)["groups_per_site"]
    if groups_per_site:
        table = qualify_groups_by_domain(table)
    return ImageDataset(table, model.encoder, groups_per_site)
