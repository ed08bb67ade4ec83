"""Which images each kind of task selects, and what it suggests."""

import numpy as np
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from workbench.client import get_ids, open_client


def test_task_kinds_select_their_images(output_directory):
    domains = SyntheticDomains()
    labelled, unlabelled = domains.draw(15, a="ABC", b="AB"), domains.draw(20, a="AB", b="ABCD")
    true_labels = np.concatenate([labelled.y, unlabelled.y])
    table = make_embedding_table(labelled + unlabelled.without_labels())
    table.loc[0, "label"] = "C"
    with open_client(table, output_directory) as client:
        issue_task = client.get_next_task()
        assert issue_task["kind"] == "label_issue" and get_ids(issue_task)[0] == 0
        assert issue_task["suggestions"]["0"] == "A"

        missing_task = client.get_next_task("missing_cell")
        assert {image["site"] for image in missing_task["images"]} == {"b"}
        assert "C" in missing_task["missing_classes"] and "C" in true_labels[get_ids(missing_task)]
        assert len(client.get_next_task("uncertain")["images"]) == 18
        assert set(true_labels[client.get("find", prediction="B", site="a")["ids"]]) == {"B"}
        assert {image["label"] for image in client.get("similar/1")} == {"B"}

        client.assign_label(issue_task["images"][:1], "C", "confirmed")
        assert 0 not in get_ids(client.get_next_task("label_issue"))
        assert "label_issue" not in {client.get_next_task()["kind"] for _ in range(9)}


def test_unknown_task_selects_a_novel_class(output_directory):
    domains = SyntheticDomains()
    unlabelled = domains.draw(25, a="ABD")
    table = make_embedding_table(unlabelled.without_labels() + domains.draw(25, a="AB"))
    with open_client(table, output_directory) as client:
        ids = get_ids(client.get_next_task("unknown"))
    assert len(ids) > 9 and set(unlabelled.y[ids]) == {"D"}


def test_class_is_suggested_only_after_five_independent_labels(output_directory):
    samples = SyntheticDomains().draw(60, a="ABC")
    with open_client(make_embedding_table(samples.without_labels()), output_directory) as client:
        images = np.array(client.find_images())

        def get_suggested_classes():
            return set(client.get_next_task("uncertain")["suggestions"].values()) - {None}

        for name in "ABC":
            client.assign_label(images[samples.y == name][:18], name, "cluster")
        assert get_suggested_classes() == set()
        for name in "AB":
            client.assign_label(images[samples.y == name][18:22], name)
        assert get_suggested_classes() == {"A", "B"}


def test_five_named_clusters_give_a_model_that_predicts_each_class(output_directory):
    samples = SyntheticDomains().draw(30, a="ABC")
    table = make_embedding_table(samples.without_labels())
    with open_client(table, output_directory) as client:
        images = np.array(client.find_images())
        for name, start, stop in [
            ("A", 0, 6),
            ("A", 6, 10),
            ("B", 0, 5),
            ("C", 0, 9),
            ("C", 9, 19),
        ]:
            client.assign_label(images[samples.y == name][start:stop], name, "cluster")
        client.wait_until_idle()
    predictions = sg.load(output_directory / "model").predict(table)
    assert (predictions["closest"] == samples.y).mean() > 0.95
    assert (predictions["label"] == samples.y).groupby(samples.y).mean().min() > 0.5
