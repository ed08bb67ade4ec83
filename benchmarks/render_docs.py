"""Writes the docs' tables and plot from results/*.json: python benchmarks/render_docs.py

A page marks a table with `<!-- table NAME -->` and `<!-- end -->`. NAME is a key of `TABLES`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
from field_datasets import FIELD_DATASETS
from harness import load_results
from learning_curve_plot import draw_learning_curve

from shiftgraph.benchmark.baselines import UNIT_LOGISTIC
from shiftgraph.benchmark.field import LEARNING_CURVE_COUNTS
from shiftgraph.benchmark.protocols import PROTOCOLS
from shiftgraph.defaults import DEFAULT_METHOD
from shiftgraph.utils.formatting import format_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "docs/benchmarks.md"]
PLOT_PATH = ROOT / "docs/learning-curve.svg"
TABLE_PATTERN = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

EARLIER_RESULTS = "accuracy-0.3.0"  # baselines that accuracy.json has no newer result for
FIELD_METHODS = {DEFAULT_METHOD: "shiftgraph", UNIT_LOGISTIC: "logistic regression"}
HEADLINES = {
    "full": "every class labelled at every site (balanced accuracy)",
    "missing H": "each class labelled at half of the sites (H)",
    "missing H, unlabelled": "the same, with unlabelled images",
    "new site": "a new site with no labels (balanced accuracy)",
    "open HOS": "a third of the classes unknown (HOS)",
}
PER_DATASET_METRICS = [
    "full",
    "missing H",
    "missing H, unlabelled",
    "new site",
    "1-shot",
    "5-shot",
    "open HOS",
]
PAPER_METHOD_METRICS = [
    "full",
    "missing H",
    "missing H, unlabelled",
    "open HOS",
    "open false unknowns",
]
OPEN_SET_PROTOCOLS = [
    "office31-10-11",
    "office31-10-21",
    "office31-20-11",
    "office31-look-alike",
    "office-caltech-5-5",
    "pacs-4-3",
    "skin-4-2",
    "office31-10-11/unseen",
    "office31-combined",
]


def format_frame(frame: pd.DataFrame, decimal_count: int = 1) -> str:
    def format_cell(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:z.{decimal_count}f}" if isinstance(value, float) else str(value)

    rows = ([name, *map(format_cell, row)] for name, row in frame.astype(object).iterrows())
    return format_table([frame.index.name or "", *map(str, frame.columns)], rows)


def format_part(
    name: str,
    part: str,
    columns: Sequence[str] | None = None,
    row_pattern: str = "",
    decimal_count: int = 1,
) -> str:
    """Return the rows of a part of results/`name`.json whose names match `row_pattern`."""
    frame = pd.DataFrame.from_dict(load_results(name)[part], orient="index")
    frame = frame.filter(regex=row_pattern or ".", axis="index")
    return format_frame(frame[columns] if columns else frame, decimal_count)


def load_field_metrics(
    method: str, experiment: str = "field", file_name: str = "accuracy"
) -> pd.DataFrame:
    """Return a row for each metric, and a column for each data set that has been measured."""
    results = load_results(file_name)
    keys = {dataset: f"{experiment}/{dataset}/{method}" for dataset in FIELD_DATASETS}
    by_dataset = {name: results[key]["mean"] for name, key in keys.items() if key in results}
    return pd.DataFrame(by_dataset)


def load_field_means(experiment: str = "field") -> pd.DataFrame:
    """Return a row for each metric, and a column of means over all data sets for each method."""
    return pd.DataFrame(
        {
            title: load_field_metrics(method, experiment)[list(FIELD_DATASETS)].mean(axis=1)
            for method, title in FIELD_METHODS.items()
        },
        index=load_field_metrics(DEFAULT_METHOD, experiment).index,
    )


def load_learning_curve() -> pd.DataFrame:
    means = load_field_means("learning-curve")
    lines = {
        "shiftgraph + unlabelled": ("shiftgraph", ", unlabelled"),
        "shiftgraph": ("shiftgraph", ""),
        "logistic regression": ("logistic regression", ""),
    }
    curve = {
        count: {
            name: means.at[f"{count}-shot{suffix}", method]
            for name, (method, suffix) in lines.items()
        }
        for count in LEARNING_CURVE_COUNTS
    }
    return pd.DataFrame(curve).rename_axis("labels per class")


def format_paper_methods() -> str:
    """Return means over the data sets on which the papers' methods were measured."""
    metrics = {
        f"`{method}`†": load_field_metrics(method, file_name=EARLIER_RESULTS)
        for method in ("association-graph", "degaa")
    }
    metrics["shiftgraph"] = load_field_metrics(DEFAULT_METHOD)[metrics["`degaa`†"].columns]
    means = pd.DataFrame({title: frame.mean(axis=1) for title, frame in metrics.items()})
    return format_frame(means.loc[PAPER_METHOD_METRICS].T)


def format_field_datasets() -> str:
    default, logistic = (
        load_field_metrics(method).loc[PER_DATASET_METRICS].map("{:.1f}".format)
        for method in FIELD_METHODS
    )
    return format_frame((default + "/" + logistic).T)


def format_protocol_cell(experiment: str, method: str, case: str, metrics: Sequence[str]) -> str:
    """Join metrics with slashes. One metric gets its interval, and a result of 0.3.0 a dagger."""
    for file_name, marker in (("accuracy", ""), (EARLIER_RESULTS, "†")):
        values = load_results(file_name).get(f"{experiment}/{method}", {}).get(case)
        if values is not None:
            text = "/".join(f"{values[name]:.1f}" for name in metrics)
            interval = values.get(f"{metrics[0]} ±") if len(metrics) == 1 else None
            return text + ("" if interval is None else f"±{interval:.1f}") + marker
    return ""


def format_protocols(
    experiments: Sequence[str],
    columns: Mapping[str, str],
    select_metrics: Callable[[str], Sequence[str]],
) -> str:
    """Return a row for each case that the default method ran.

    Args:
        experiments: Keys of `accuracy.EXPERIMENTS`.
        columns: Title -> a method.
        select_metrics: Returns the metrics to show for a case.
    """
    rows = {}
    for experiment in experiments:
        protocol = experiment.partition("/")[0]
        for case in load_results("accuracy")[f"{experiment}/{DEFAULT_METHOD}"]:
            cells = {
                title: format_protocol_cell(experiment, method, case, select_metrics(case))
                for title, method in columns.items()
            }
            published = PROTOCOLS[protocol].published.get(case)
            row_name = f"{protocol} {case}".removesuffix(" all")
            rows[row_name] = cells | {"published": published and published.partition(" ")[2]}
    return format_frame(pd.DataFrame.from_dict(rows, orient="index").dropna(axis=1, how="all"))


def format_speed(*parts: str) -> str:
    """Return each peer's throughput, and shiftgraph's over it, with columns for each part."""
    columns = {}
    for part in parts:
        frame = pd.DataFrame.from_dict(load_results("speed")[part], orient="index")
        instructions = "AVX2" if part.endswith("avx2") else "AVX-512"
        columns[f"{instructions}, images/s"] = frame["images per second"]
        columns[f"{instructions}, speed-up"] = frame["speed-up"].drop("shiftgraph")
    return format_frame(pd.concat(columns, axis=1, sort=False), decimal_count=2)


def format_tuning() -> str:
    tables = load_results("tuning").items()
    rows = {f"{name}, {task}": row for name, table in tables for task, row in table.items()}
    return format_frame(pd.DataFrame.from_dict(rows, orient="index")[["frozen", "fine-tune"]])


TABLES: dict[str, Callable[[], str]] = {
    "headline": lambda: format_frame(load_field_means().loc[list(HEADLINES)].rename(HEADLINES)),
    "field": lambda: format_frame(load_field_means()),
    "field-papers": format_paper_methods,
    "field-datasets": format_field_datasets,
    "learning-curve": lambda: format_frame(load_learning_curve()),
    "defects": partial(format_part, "defects", "suite"),
    "patchcore": partial(format_part, "defects", "patchcore"),
    "category-shift": partial(
        format_protocols,
        ["office-caltech", "pacs", "skin", "many-sites"],
        {
            "shiftgraph": DEFAULT_METHOD,
            "`logistic`": "logistic",
            "`nearest-mean`": "nearest-mean",
            "`association-graph`": "association-graph",
        },
        lambda case: [{"0": "balanced_accuracy", "all": "accuracy"}.get(case, "H")],
    ),
    "open-set": partial(
        format_protocols,
        OPEN_SET_PROTOCOLS,
        {"shiftgraph": DEFAULT_METHOD, "`degaa`": "degaa"},
        lambda _: ["HOS", "false_unknown"],
    ),
    "closed-set": partial(
        format_protocols,
        ["office31-closed", "pacs-closed"],
        {
            "shiftgraph": DEFAULT_METHOD,
            "`logistic`": "logistic",
            "`degaa`": "degaa",
            "skada, subspace": "research_baselines:SkadaSubspace",
            "skada, transport": "research_baselines:SkadaTransport",
        },
        lambda _: ["accuracy", "false_unknown"],
    ),
    "estimates": partial(format_part, "estimates", "errors"),
    "bursts": partial(format_part, "estimates", "real_bursts"),
    "policies": partial(
        format_part,
        "policies",
        "fitted_sites",
        ["sites", "sites with a guarantee", "holds", "unreviewed"],
    ),
    "policies-new-site": partial(
        format_part,
        "policies",
        "new_site",
        ["sites", "sites with a guarantee", "holds", "unreviewed"],
    ),
    "counts": partial(
        format_part,
        "quantification",
        "errors",
        ["count", "counting label", "worst excess", "interval covers"],
        row_pattern="^[^:]*$",
    ),
    "tuning": format_tuning,
    "sharing": partial(format_part, "sharing", "models"),
    "encoding": partial(format_speed, "encoding", "encoding_avx2"),
    "serving": partial(format_part, "speed", "serving_avx2", ["speed-up by CPU time"], "timm", 2),
    "first-prediction": partial(
        format_part, "speed", "first_prediction", ["ratio by CPU time"], "predict", 2
    ),
    "cross-precision": partial(format_part, "precision", "cross_precision"),
}


def render_files() -> dict[Path, str]:
    """Return the text that each generated file should have."""

    def render_table(match: re.Match[str]) -> str:
        return f"{match[1]}{TABLES[match[2]]()}\n{match[3]}"

    files = {page: TABLE_PATTERN.sub(render_table, page.read_text("utf-8")) for page in PAGES}
    title = "Balanced accuracy at a new site, mean of ten data sets"
    return files | {PLOT_PATH: draw_learning_curve(load_learning_curve(), title)}


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, "utf-8")
