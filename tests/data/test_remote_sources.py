import fsspec
import pandas as pd

import shiftgraph as sg


def test_directories_tables_and_outputs_accept_fsspec_urls(model, holdout_directory, tiny_encoder):
    store = fsspec.filesystem("memory")
    store.put(str(holdout_directory), "memory://bucket/new", recursive=True)
    store.pipe("memory://bucket/list.csv", b"path,domain\nnew/a/blue/0.png,a\nnew/gone.png,a\n")
    expected = model.predict(holdout_directory).drop(columns="path")
    sg.embed("memory://bucket/new", encoder=tiny_encoder, output="memory://bucket/e.parquet")
    for url in ("memory://bucket/new", "memory://bucket/e.parquet"):
        pd.testing.assert_frame_equal(model.predict(url).drop(columns="path"), expected)
    assert list(model.predict("memory://bucket/list.csv")["closest"]) == ["blue", None]
    sg.write_report(model, "memory://bucket/new", "memory://bucket/report.html")
    assert b"<html" in store.cat_file("memory://bucket/report.html")
