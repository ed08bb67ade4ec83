"""The experiments of docs/papers.md: python benchmarks/gpu_papers.py DATA [PATTERN ...]

A PATTERN such as "frozen/*" selects rows by "EXPERIMENT/ROW". Fits run in parallel processes, on
a GPU if there is one. Each finished row is written to results/papers.json, in percent. The
experiments "preset", "frozen-full" and "degaa-preset" take hours or days on a CPU.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from harness import Metrics, save_result

import shiftgraph as sg
from shiftgraph.benchmark.protocols import PROTOCOLS
from shiftgraph.benchmark.scoring import BenchmarkData, score_split
from shiftgraph.benchmark.split import Split
from shiftgraph.data.embeddings import get_encoder_id
from shiftgraph.data.loading import load_training_samples
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.methods.presets import get_preset
from shiftgraph.methods.registry import create_method
from shiftgraph.model.embedding import embed_samples
from shiftgraph.utils.parallel import get_compute_thread_count

METRIC_NAMES = ("A_m", "A_o", "H", "OS*", "UNK", "HOS", "false_unknown")
GRAPH, RESNET_18, RESNET_50 = "association-graph", "resnet18.tv_in1k", "resnet50.tv_in1k"
OFFICE_31 = ("amazon", "dslr", "webcam")


@dataclass(frozen=True)
class Row:
    """One method on one case of a protocol. Its metrics are means over splits, then over seeds."""

    protocol: str
    case: str
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    preset: str | None = None
    encoder: str | None = None
    fine_tuning_size: int | None = None  # the image size; None keeps the encoder frozen
    directory: str = "office"
    domains: tuple[str, ...] = ()  # empty keeps those of the protocol
    seed_count: int = 3

    def with_settings(self, **settings: Any) -> "Row":
        return replace(self, settings=self.settings | settings)


class Fit(NamedTuple):
    row_name: str
    row: Row
    seed: int
    split_index: int


CATEGORY_SHIFT_CASES = {
    f"{name} {rate}%": Row(protocol, rate, GRAPH, directory=directory)
    for name, protocol, directory in [
        ("Office-Caltech", "office-caltech", "office"),
        ("PACS", "pacs", "pacs"),
    ]
    for rate in ("75", "50", "25")
}
GRAPH_ABLATIONS: list[dict[str, Any]] = [
    {"nodes": "task"},
    {"nodes": "class"},
    {"beta": 0},
    {"layers": 1},
    {"layers": 4},
    {"neighbours": 0},
    {"neighbours": 4},
]
OPEN_SET_CASES = {
    case: Row(protocol, case, "degaa", domains=OFFICE_31, seed_count=1)
    for protocol, case in [
        ("office31-10-11", "1S1T"),
        ("office31-20-11", "2S1T"),
        ("office31-20-11", "1S2T"),
    ]
}
CLOSED_SET_CASES = {
    "Office-31": Row("office31-closed", "1S1T", "degaa", domains=OFFICE_31, seed_count=1),
    "PACS": Row("pacs-closed", "2S2T", "degaa", directory="pacs", seed_count=1),
}
DEGAA_ABLATIONS: list[dict[str, Any]] = [
    {"lof": "targets", "outlier_vote": 0},
    {"domain_embedding": "none"},
    {"domain_embedding": "multiply"},
    {"aggregation": "affinity"},
    {"layers": 0},
]


def iterate_variants(
    prefix: str, row: Row, ablations: list[dict[str, Any]]
) -> Iterator[tuple[str, Row]]:
    """Yield `row` with each of `ablations`, named after the settings."""
    for settings in ablations:
        description = " ".join(f"{name}={value}" for name, value in settings.items())
        yield f"{prefix}, {description}", row.with_settings(**settings)


def iterate_graph_rows() -> Iterator[tuple[str, Row]]:
    for method in (GRAPH, "erm"):
        for case_name, row in CATEGORY_SHIFT_CASES.items():
            frozen = replace(row, method=method, preset="paper", encoder=RESNET_18)
            yield f"frozen/{case_name}, {method}", frozen.with_settings(steps=300)
            yield f"frozen-full/{case_name}, {method}", frozen
            yield f"preset/{case_name}, {method}", replace(frozen, fine_tuning_size=224)
        small = Row("office-caltech", "75", method, {}, "paper", RESNET_18, fine_tuning_size=64)
        small = replace(small, seed_count=1).with_settings(steps=200, batch_size=8)
        yield f"fine-tuned-small/{method}", small

    many_classes = Row("pacs", "67", GRAPH, domains=OFFICE_31)  # PACS's rotation of the classes
    for case_name, row in (CATEGORY_SHIFT_CASES | {"Office-31 67%": many_classes}).items():
        yield f"defaults/{case_name}, {GRAPH}", row
        yield f"defaults/{case_name}, erm", replace(row, method="erm")
        yield from iterate_variants(f"defaults/{case_name}", row, [{"steps": 0}, {"layers": 0}])
    yield from iterate_variants(
        "defaults/PACS 75%", CATEGORY_SHIFT_CASES["PACS 75%"], GRAPH_ABLATIONS
    )


def iterate_degaa_rows() -> Iterator[tuple[str, Row]]:
    for case, row in OPEN_SET_CASES.items():
        yield f"degaa-defaults/{case}", row
        yield from iterate_variants(f"degaa-defaults/{case}", row, DEGAA_ABLATIONS)
        yield f"degaa-preset/{case}", replace(row, preset="paper", encoder=RESNET_50)
    for case_name, row in CLOSED_SET_CASES.items():
        yield f"degaa-closed/{case_name}", row


@cache
def embed_directory(path: Path, domains: tuple[str, ...], encoder: str | None) -> pd.DataFrame:
    table = load_training_samples(path)[["path", "domain", "label"]]
    return sg.embed(table[table["domain"].isin(domains)] if domains else table, encoder=encoder)


def load_splits(data_directory: Path, row: Row, seed: int) -> tuple[list[Split], BenchmarkData]:
    protocol, path = PROTOCOLS[row.protocol], data_directory / row.directory
    if row.fine_tuning_size is None:
        encoder = None
        table = protocol.select_samples(embed_directory(path, row.domains, row.encoder))
        table = load_training_samples(table)
        encoder_id = get_encoder_id(table)
    else:
        encoder = Encoder.from_pretrained(row.encoder, row.fine_tuning_size)
        table = protocol.select_samples(load_training_samples(path))
        encoder_id = encoder.encoder_id
    data = BenchmarkData(embed_samples(table, encoder, encoder_id), encoder)
    return list(protocol.iterate_splits(data.to_frame(), row.case, seed)), data


def run_fit(data_directory: Path, fit: Fit) -> Metrics:
    torch.set_num_threads(1)
    row = fit.row
    settings = get_preset(row.preset, row.method).settings | row.settings
    method = create_method(row.method, settings, fit.seed)
    if row.preset and torch.cuda.is_available():
        method._frozen_training_device = "cuda"
    splits, data = load_splits(data_directory, row, fit.seed)
    metrics = score_split(method, splits[fit.split_index], data)
    return {name: 100 * metrics[name] for name in METRIC_NAMES if metrics.get(name) is not None}


def save_row(name: str, fit_metrics: list[Metrics]) -> None:
    """Save the mean of `fit_metrics`, each of which also holds its `seed`."""
    by_seed = pd.DataFrame(fit_metrics).groupby("seed").mean().round(2)
    summary = by_seed.mean().round(2).to_dict()
    if "H" in by_seed and len(by_seed) > 1:
        summary["H by seed"] = by_seed["H"].tolist()
    print(name, summary, flush=True)
    save_result("papers", name, summary)


def main(data_directory: Path, patterns: list[str]) -> None:
    fits = []
    for name, row in (*iterate_graph_rows(), *iterate_degaa_rows()):
        if any(fnmatch(name, pattern) for pattern in patterns):
            # This also fills the embedding cache, which the workers then read.
            split_count = len(load_splits(data_directory, row, seed=0)[0])
            fits += [
                Fit(name, row, seed, split_index)
                for seed in range(row.seed_count)
                for split_index in range(split_count)
            ]
    fit_counts = Counter(fit.row_name for fit in fits)
    metrics_by_row = defaultdict(list)
    with ProcessPoolExecutor(get_compute_thread_count(), get_context("spawn")) as pool:
        fit_by_future = {pool.submit(run_fit, data_directory, fit): fit for fit in fits}
        for future in as_completed(fit_by_future):
            name, _, seed, _ = fit_by_future[future]
            metrics_by_row[name].append(future.result() | {"seed": seed})
            if len(metrics_by_row[name]) == fit_counts[name]:
                save_row(name, metrics_by_row[name])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["*"])
