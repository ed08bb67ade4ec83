"""`run_benchmark`: runs a protocol's cases for each method and seed."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Unpack

from shiftgraph.benchmark import defects
from shiftgraph.benchmark.baselines import build_method_configs
from shiftgraph.benchmark.protocols import PROTOCOLS
from shiftgraph.benchmark.results import BenchmarkResult, summarise_runs
from shiftgraph.benchmark.scoring import BenchmarkData, SplitEvaluator
from shiftgraph.data.embeddings import EncoderId, get_encoder_id, set_encoder_id
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.defaults import DEFAULT_METHOD
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.model.embedding import (
    EncoderLike,
    drop_unreadable,
    embed_samples,
    resolve_encoder,
    resolve_table_encoder,
)
from shiftgraph.model.fitting import fit
from shiftgraph.utils.parallel import get_compute_thread_count
from shiftgraph.utils.progress import track_progress


def run_benchmark(
    protocol: str,
    data: Data,
    *,
    methods: list[Any] | None = None,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    cases: list[str] | None = None,
    seeds: int | None = None,
    unlabelled: bool = False,
    study: str | None = None,
    settings: Mapping[str, Any] | None = None,
    fine_tune: bool = False,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> BenchmarkResult:
    """Compare methods on the same splits of labelled data.

    Args:
        protocol: Such as "field", "learning-curve", "defects", "custom" or "office-caltech".
        data: Labelled images or embeddings, as for `fit`.
        methods: Names, `package.module:Class` paths, or instances of `Method` or of a scikit-learn
            classifier. By default, the default method and logistic regression.
        encoder: As for `fit`.
        image_size: As for `fit`.
        cases: The missing rates ("75"), settings ("2S1T") or tasks to run. By default all.
        seeds: The number of seeds. By default the protocol's.
        unlabelled: In a category-shift protocol, also give `fit` the test images without labels.
        study: Run the ablations of "association-graph" or "degaa".
        settings: Settings for every method.
        fine_tune: Train the encoder in each fit.
        device: As for `fit`.
        options: As for `fit`.

    Returns:
        A dictionary that JSON can hold. `results` has a row for each case and method, whose
        `figures` map each metric to its `mean`, from 0 to 1, and its `interval`: half the width of
        the 95% confidence interval over seeds.

    Raises:
        ShiftgraphError: A name is invalid, or `data` does not fit the protocol.
    """
    if protocol == defects.PROTOCOL_NAME:
        if methods or study or unlabelled or fine_tune or any(options.values()):
            raise ShiftgraphError(
                "The defects protocol runs the default method on a fixed layout. It takes only "
                "`cases=`, `seeds=`, `settings=`, `encoder=`, `image_size=` and `device=`."
            )
        categories = defects.find_categories(data, cases)
        defect_encoder = resolve_encoder(None, encoder, image_size, device)
        assert defect_encoder is not None
        return _run_defects(categories, defect_encoder, settings, seeds or defects.SEED_COUNT)
    if protocol not in PROTOCOLS:
        names = [*PROTOCOLS, defects.PROTOCOL_NAME]
        raise build_not_found_error(
            "protocol", protocol, names, f"Choose from: {', '.join(names)}."
        )
    definition = PROTOCOLS[protocol]
    if not methods and not study:  # The baselines would reject the default method's settings.
        methods = [DEFAULT_METHOD, *(() if settings else definition.baselines)]
    method_configs = build_method_configs(methods or [], study, settings or {})

    table = load_training_samples(data, folders="domains", **options)
    encoder_id = get_encoder_id(table)
    table = set_encoder_id(definition.select_samples(table), encoder_id)
    if table.empty:
        raise ShiftgraphError("A benchmark needs labelled images, such as SITE/CLASS directories.")
    cases = [definition.parse_case(table, str(case)) for case in cases or definition.cases]

    resolved_encoder = resolve_table_encoder(table, encoder, image_size, device)
    if fine_tune and resolved_encoder is None:
        raise ShiftgraphError("`fine_tune=True` needs the images. Give them instead of features.")
    samples = drop_unreadable(embed_samples(table, resolved_encoder, encoder_id))
    benchmark_data = BenchmarkData(samples, resolved_encoder if fine_tune else None)
    table = benchmark_data.to_frame()

    seed_count = seeds or definition.seed_count
    transductive = unlabelled and not definition.includes_unlabelled
    jobs = list(product(cases, range(seed_count), method_configs))
    runs = []
    for case, seed, config in track_progress(jobs, len(jobs), protocol, "runs"):
        create_method = partial(config.create_method, seed)
        evaluator = SplitEvaluator(create_method, benchmark_data, transductive)
        for metrics in definition.run_case(table, case, seed, evaluator):
            runs.append({"case": case, "method": config.name, "seed": seed, **metrics})
    if not runs:
        raise ShiftgraphError(f"`data` has too few sites or classes for {', '.join(cases)}.")
    return {
        "protocol": protocol,
        "encoder": describe_encoder(samples.encoder_id),
        "fine_tuned": fine_tune,
        "test_images_given_unlabelled": transductive,
        "seeds": seed_count,
        "threads": get_compute_thread_count(),
        "results": summarise_runs(runs, definition.published),
    }


def _run_defects(
    categories: Mapping[str, Path],
    encoder: Encoder,
    settings: Mapping[str, Any] | None,
    seed_count: int,
) -> BenchmarkResult:
    """Return a row for each category, and one for their mean."""
    tables = {name: defects.list_images(directory) for name, directory in categories.items()}
    fit_model = partial(fit, encoder=encoder, settings=settings)
    runs = [
        {"case": name, "method": DEFAULT_METHOD, **metrics}
        for name, table in tables.items()
        for metrics in defects.run_category(table, fit_model, seed_count)
    ]
    if len(tables) > 1:
        runs += [run | {"case": "mean"} for run in runs]
    return {
        "protocol": defects.PROTOCOL_NAME,
        "encoder": describe_encoder(encoder.encoder_id),
        "fine_tuned": False,
        "test_images_given_unlabelled": False,
        "seeds": seed_count,
        "threads": get_compute_thread_count(),
        "results": summarise_runs(runs, {}),
    }


def describe_encoder(encoder_id: EncoderId) -> str | None:
    """Return the encoder's name and input size, or None for the user's own features."""
    if not encoder_id.fingerprint:
        return None
    return f"{Path(encoder_id.name).name} at {encoder_id.image_size} px"
