import json
import subprocess
import sys

import pytest

import shiftgraph as sg
from benchmark.tables import make_feature_table, write_release_tree
from shiftgraph.benchmark import format_result, run_benchmark
from shiftgraph.benchmark.category_shift import list_classes
from shiftgraph.benchmark.results import summarise_runs

OFFICE_HOME_DOMAINS = ["Art", "Clipart", "Product", "Real World"]
IMAGECLEF_CLASSES = "aeroplane bike bird boat bottle bus car dog horse monitor motorbike people"
VISDA_CLASSES = (
    "aeroplane bicycle bus car horse knife motorcycle person plant skateboard train truck"
)


class ClassifierWithoutGroups:
    def fit(self, X, y, domain):
        self.method = sg.PrototypeGraph().fit(X, y, domain)

    def predict(self, X, domain):
        return self.method.predict(X, domain)


@pytest.mark.parametrize(
    ("protocol", "domains", "classes", "case", "metric_name"),
    [
        ("office-home", OFFICE_HOME_DOMAINS, list_classes("office-home"), "75", "H"),
        ("imageclef", "cipb", IMAGECLEF_CLASSES.split(), "50", "H"),
        ("skin-lesion", ["ham10000", "Dermofit", "derm7pt"], list_classes("skin"), "67%", "H"),
        ("office-home-45-20", OFFICE_HOME_DOMAINS, list_classes("office-home"), "3S1T", "HOS"),
        ("visda-6-6", ["train", "validation"], VISDA_CLASSES.split(), "1S1T", "HOS"),
        ("domainnet-150-195", ["real", "sketch"], [f"c{i}" for i in range(345)], "1S1T", "HOS"),
    ],
)
def test_protocol_reads_released_layout(
    protocol, domains, classes, case, metric_name, tiny_encoder, tmp_path
):
    data = write_release_tree(tmp_path, domains, classes)
    result = run_benchmark(
        protocol, data, encoder=tiny_encoder, cases=[case], seeds=1, methods=["nearest-mean"]
    )
    (row,) = json.loads(json.dumps(result, allow_nan=False))["results"]
    assert row["figures"]["accuracy"]["mean"] > 0.3
    assert metric_name in row["figures"]
    assert row["published"] in format_result(result)


def test_numbered_split_lists_take_names_from_paths(tiny_encoder, tmp_path):
    domains = ["train", "validation"]
    write_release_tree(tmp_path, domains, VISDA_CLASSES.split(), subdirectory="images")
    list_paths = [tmp_path / domain / "image_list.txt" for domain in domains]
    for list_path in list_paths:
        paths = [path.relative_to(list_path.parent) for path in list_path.parent.rglob("*.png")]
        lines = (f"{path} {index // 2}\n" for index, path in enumerate(sorted(paths)))
        list_path.write_text("".join(lines))
    from_lists, from_directory = (
        run_benchmark("visda-6-6", data, encoder=tiny_encoder, seeds=1)["results"][0]["figures"]
        for data in (list_paths, tmp_path)
    )
    assert from_lists["OS*"] == from_directory["OS*"]


def test_summarise_runs_gives_mean_of_runs_and_t_interval_of_seeds():
    runs = [
        {"case": "75", "method": "m", "seed": seed, "H": value, "HOS": None}
        for seed, value in [(0, 0.4), (0, 0.6), (1, 0.8)]
    ]
    (row,) = summarise_runs(runs, {})
    assert list(row["figures"]) == ["H"]
    expected_interval = 12.706 * (0.8 - 0.5) / 2
    assert row["figures"]["H"] == pytest.approx({"mean": 0.6, "interval": expected_interval}, 1e-4)
    assert summarise_runs(runs[:2], {})[0]["figures"]["H"]["interval"] is None


def test_methods_may_be_import_paths():
    methods = ["sklearn.svm:LinearSVC", "shiftgraph:PrototypeGraph"]
    table = make_feature_table("ab")
    result = run_benchmark("pacs-closed", table, cases=["1S1T"], seeds=1, methods=methods)
    assert [row["method"] for row in result["results"]] == methods
    assert all(row["figures"]["accuracy"]["mean"] > 0.5 for row in result["results"])


def test_classifier_need_not_accept_groups():
    methods = [ClassifierWithoutGroups()]
    result = run_benchmark("custom", make_feature_table(), methods=methods, seeds=1)
    assert result["results"][0]["figures"]["H"]["mean"] > 0.9


def test_missing_domain_names_raise():
    with pytest.raises(sg.ShiftgraphError, match="needs the domain names amazon"):
        run_benchmark("office-caltech", make_feature_table())


def test_default_methods_do_not_import_torch(tmp_path):
    path = tmp_path / "features.parquet"
    make_feature_table("ab", "ABC").to_parquet(path)
    program = """
import sys
from shiftgraph.benchmark import format_result, run_benchmark
for protocol, case in [("field", "full"), ("custom", "50")]:
    format_result(run_benchmark(protocol, sys.argv[1], cases=[case], seeds=1))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)
