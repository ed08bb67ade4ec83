"""The `defects` protocol, and anomalib's PatchCore beside it.

Usage: defects.py DATA [suite] [patchcore]. DATA/defects holds categories in the MVTec AD layout.
`patchcore` needs ANOMALIB_PYTHON: the interpreter of a separate environment that has anomalib.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from harness import Table, run_parts
from sklearn.metrics import roc_auc_score

import shiftgraph as sg
from shiftgraph.benchmark import defects, run_benchmark


def run_suite(data_directory: Path) -> Table:
    result = run_benchmark(defects.PROTOCOL_NAME, data_directory / "defects")
    table: Table = {}
    for row in result["results"]:
        for metric, summary in row["figures"].items():
            table.setdefault(metric, {})[row["case"]] = round(100 * summary["mean"], 1)
    return table


def run_shiftgraph(train_paths: list[str], test_paths: list[str]) -> dict:
    """Return scores and CPU seconds, with the graphs built and no image cached."""
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["SHIFTGRAPH_CACHE"] = cache_directory
        sg.fit(pd.DataFrame({"path": train_paths[:10], "label": defects.GOOD}))
        for file in Path(cache_directory).glob("*.sqlite"):
            file.unlink()
        start_time = time.process_time()
        model = sg.fit(pd.DataFrame({"path": train_paths, "label": defects.GOOD}))
        scores = model.predict(pd.DataFrame({"path": test_paths}))["unknown_score"]
        return {"scores": list(scores), "seconds": time.process_time() - start_time}


def run_patchcore(train_paths: list[str], test_paths: list[str]) -> dict:
    command = [os.environ["ANOMALIB_PYTHON"], str(Path(__file__).with_name("patchcore_peer.py"))]
    request = json.dumps([train_paths, test_paths])
    output = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def compare_with_patchcore(data_directory: Path) -> Table:
    if "ANOMALIB_PYTHON" not in os.environ:
        sys.exit("Set ANOMALIB_PYTHON to the interpreter of an environment that has anomalib.")
    table: Table = {}
    for category, directory in defects.find_categories(data_directory / "defects").items():
        images = defects.list_images(directory)
        train, test = images[images["is_train"]], images[~images["is_train"]]
        for name, run in (("shiftgraph", run_shiftgraph), ("PatchCore", run_patchcore)):
            result = run(list(train["path"]), list(test["path"]))
            auroc = 100 * roc_auc_score(test["label"] == defects.DEFECT, result["scores"])
            table.setdefault(f"{name}: AUROC", {})[category] = round(auroc, 1)
            table.setdefault(f"{name}: CPU seconds", {})[category] = round(result["seconds"], 1)
            print(category, name, f"{auroc:.1f}", f"{result['seconds']:.0f} s", flush=True)
    return {
        name: row | {"mean": round(sum(row.values()) / len(row), 1)} for name, row in table.items()
    }


if __name__ == "__main__":
    run_parts("defects", suite=run_suite, patchcore=compare_with_patchcore)
