"""`label --model`: the review queue, the adapted model and the results table."""

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from workbench.client import get_ids, open_client


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A saved model with a policy, its training table, and new bursts with their true labels."""
    domains = SyntheticDomains(feature_count=16, noise=1.6)
    training_table = make_embedding_table(domains.draw(60, a="ABC", b="ABC"))
    model_directory = tmp_path_factory.mktemp("survey") / "model"
    sg.fit(training_table).with_policy(accuracy=0.96).save(model_directory)
    samples = domains.draw(15, a="ABC", b="ABC")
    samples = samples[np.lexsort((samples.y, samples.domain))]
    table = make_embedding_table(
        samples.without_labels(),
        path=[f"/survey/{index}.jpg" for index in range(90)],
        group=[f"burst {index // 3}" for index in range(90)],
        camera="north",
    )
    return model_directory, training_table, table, samples.y


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_review_queue_serves_marked_groups_until_every_row_is_final(survey, output_directory):
    model_directory, _, table, true_labels = survey
    original_files, base_model = read_files(model_directory), sg.load(model_directory)
    predictions = base_model.predict(table)
    is_marked = predictions["review"].to_numpy(bool)
    assert 3 < is_marked.sum() < 60
    is_reviewed = np.zeros(len(table), bool)
    with open_client(table, output_directory, model=model_directory) as client:
        assert list(client.get_class_counts()) == ["A", "B", "C"]
        assert client.get_next_task()["kind"] == "review"
        while task := client.post("next", kind="review", skipped_ids=[]).json()["task"]:
            ids = get_ids(task)
            assert client.get("status")["review_count"] == (is_marked & ~is_reviewed).sum()
            assert len(ids) == 3 and table["group"][ids].nunique() == 1 and is_marked[ids].any()
            assert list(task["suggestions"].values()) == predictions["label"][ids].tolist()
            client.assign_label(task["images"], true_labels[ids[0]])
            is_reviewed[ids] = True
        status = client.wait_until_idle()
        assert status["review_count"] == 0 and not status["errors"]

    results = pd.read_csv(output_directory / "results.csv")
    assert results["verified"].tolist() == is_reviewed.tolist() and is_reviewed[is_marked].all()
    expected_labels = np.where(is_reviewed, true_labels, predictions["label"])
    assert results["label"].tolist() == expected_labels.tolist()
    assert not results["review"].any() and set(results["camera"]) == {"north"}

    assert read_files(model_directory) == original_files
    adapted_model = sg.load(output_directory / "model")
    expected_model = base_model.adapt(table.assign(label=true_labels)[is_reviewed])
    assert adapted_model.policy is not None
    pd.testing.assert_frame_equal(adapted_model.predict(table), expected_model.predict(table))


def test_skipped_review_page_returns_last(survey, output_directory):
    model_directory, _, table, _ = survey
    with open_client(
        table.drop(columns="group"), output_directory, model=model_directory
    ) as client:
        review_count = client.wait_until_idle()["review_count"]
        served_ids = first_ids = get_ids(task := client.get_next_task("review"))
        assert not task["is_batch"] and len(first_ids) == min(18, review_count)
        while (task := client.get_next_task("review", get_ids(task))) and get_ids(
            task
        ) != first_ids:
            served_ids = served_ids + get_ids(task)
        assert sorted(served_ids) == client.get("find", state="review")["ids"]


def test_renaming_a_model_class_reaches_the_results_and_the_adapted_model(survey, output_directory):
    model_directory, _, table, _ = survey
    with open_client(table, output_directory, model=model_directory) as client:
        assert client.rename_class("A", "unknown", allow_merge=True).status_code == 409
        client.rename_class("A", "kudu")
        client.wait_until_idle()
    assert sg.load(output_directory / "model").classes == ["B", "C", "kudu"]
    assert set(pd.read_csv(output_directory / "results.csv")["closest"]) == {"B", "C", "kudu"}


def test_base_model_is_not_evaluated_on_its_training_images(survey, output_directory):
    model_directory, training_table, table, true_labels = survey
    labelled_table = pd.concat([training_table[:40], table.assign(label=true_labels)[::3]])
    with open_client(labelled_table, output_directory, model=model_directory) as client:
        assert client.wait_until_idle()["accuracy"]["image_count"] == 30


def test_verified_results_are_labels_for_other_commands(
    model, image_directory, output_directory, tmp_path, caplog
):
    shared_directory = image_directory / "a" / "unlabelled"  # It names no site.
    with open_client(shared_directory, output_directory, model=model) as client:
        client.assign_label(client.find_images(text="red"), "red")
        assert "has no policy" in client.wait_until_idle()["warnings"][0]
        workbook_path = tmp_path / "results.xlsx"
        workbook_path.write_bytes(client.http.get("download/results.xlsx").content)
    assert "gets the new site" in caplog.text
    results_path = output_directory / "results.csv"
    assert pd.read_csv(results_path)["label"].notna().all()
    for path in (results_path, workbook_path):
        assert model.evaluate(path)["images"] == 6
        assert model.adapt(path, domain="c").training_state.counts["c"] == {"red": 6}
        assert model.count(path).groupby("label")["images"].sum()["red"] >= 6
    with open_client(results_path, tmp_path / "second", model=model) as client:
        status = client.wait_until_idle()
    assert (status["image_count"], status["labelled_count"]) == (18, 6)


def test_one_site_model_keeps_its_site(
    image_directory, output_directory, train_directory, tiny_encoder
):
    base_model = sg.fit(train_directory / "a", domain="line 1", encoder=tiny_encoder)
    with open_client(
        image_directory / "a/unlabelled", output_directory, model=base_model
    ) as client:
        client.assign_label(client.find_images(text="red"), "red")
        client.wait_until_idle()
    assert sg.load(output_directory / "model").domains == ["line 1"]
    for file_name in ("labels.csv", "results.csv"):
        assert set(pd.read_csv(output_directory / file_name)["domain"]) == {"line 1"}
        adapted_model = base_model.adapt(output_directory / file_name)
        red_counts = [m.training_state.counts["line 1"]["red"] for m in (base_model, adapted_model)]
        assert adapted_model.domains == ["line 1"] and np.diff(red_counts) == 6

    # Without `model`, labels.csv names no site, which `adapt` takes for the model's only one.
    other_directory = output_directory.with_name("other")
    with open_client(
        image_directory / "a/unlabelled", other_directory, encoder=tiny_encoder
    ) as client:
        client.assign_label(client.find_images(text="red"), "red")
        client.wait_until_idle()
    assert base_model.adapt(other_directory / "labels.csv").domains == ["line 1"]


def test_label_command_rejects_changing_the_model(run_cli, survey, image_directory, tmp_path):
    model_directory = survey[0]
    (model_directory.parent / "workbench.sqlite").touch()
    for arguments, expected_message in [
        (["-o", model_directory.parent], "would change"),
        (["-o", model_directory], "would change"),
        (["-o", "new", "--image-size", "64"], "--model has its own encoder"),
        (["-o", "new"], "no encoder"),
    ]:
        exit_message, _, _ = run_cli(
            "label", image_directory, "--model", model_directory, *arguments
        )
        assert expected_message in exit_message
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("starts_from_model", [False, True])
def test_saved_model_keeps_groups_per_site(survey, output_directory, starts_from_model):
    model_directory, _, table, true_labels = survey
    table = table.assign(label=true_labels, group=np.arange(90) % 45 // 3)
    model = model_directory if starts_from_model else None
    with open_client(table, output_directory, model=model, groups_per_site=True) as client:
        client.wait_until_idle()
    saved_model = sg.load(output_directory / "model")
    assert len(saved_model.predict(table, by_group=True)) == 30
