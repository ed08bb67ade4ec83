"""`share`, and models that are fitted on .site files."""

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import shiftgraph as sg

pytestmark = pytest.mark.usefixtures("empty_cache_directory")

DOMAINS = SyntheticDomains(feature_count=64)
TABLE = make_embedding_table(DOMAINS.draw(12, a="ABC", b="ABD") + DOMAINS.draw(3, a="E"))
TEST_TABLE = make_embedding_table(DOMAINS.draw(10, a="ABCD", b="ABCD"))
NEWER_TABLE = make_embedding_table(DOMAINS.draw(11, a="ABC"))
SITE_A_TABLE = TABLE[TABLE["domain"] == "a"]


@pytest.fixture(scope="module")
def site_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sites")
    for site in "ab":
        sg.share(TABLE, directory / f"{site}.site", domain=site)
    return [directory / "a.site", directory / "b.site"]


@pytest.fixture(scope="module")
def joint_model(site_files):
    return sg.fit(site_files)


def get_counts(model):
    return model.training_state.counts


def test_joint_model_predicts_every_class_at_every_site(joint_model, tmp_path):
    joint_model.save(tmp_path / "model")
    assert (joint_model.classes, joint_model.domains) == ([*"ABCD"], [*"ab"])
    assert sg.load(tmp_path / "model").evaluate(TEST_TABLE)["label"]["H"] > 0.85
    assert sum(sg.inspect(tmp_path / "model").embeddings.values()) == 0
    assert not len(joint_model.method.held_out())  # Synthetic samples measure nothing.


def test_verdict_requests_images_and_not_labels_from_shared_site(joint_model):
    text = " ".join(joint_model.verdict.sentences)
    assert "Only statistics are known of a, b" in text
    assert "label about" not in text
    assert "too few" not in text
    adapted = joint_model.adapt(SITE_A_TABLE)
    assert "Only statistics are known of b." in " ".join(adapted.verdict.sentences)


def test_site_file_holds_no_sample_and_no_small_class(tmp_path, caplog):
    table = pd.concat([SITE_A_TABLE, SITE_A_TABLE]).assign(group="patient-4711")
    assert sg.share(table, tmp_path / "a.site").counts == dict.fromkeys("ABC", 12)
    assert "Left out, for having under 5 images: E (3)" in caplog.text
    assert b"4711" not in (tmp_path / "a.site").read_bytes()[:1000]
    arrays, features = load_file(tmp_path / "a.site"), np.stack(SITE_A_TABLE["embedding"])
    assert sorted(arrays) == ["count", "mean", "root"]
    offsets = (features[:, None] - arrays["mean"]).reshape(-1, 64)
    for shared_rows, private_rows in ((arrays["mean"], features), (arrays["root"], offsets)):
        assert np.linalg.norm(shared_rows[:, None] - private_rows, axis=2).min() > 1


def test_images_supersede_their_site_file(joint_model, site_files):
    pooled = sg.fit(TABLE)
    for model in (joint_model.adapt(SITE_A_TABLE).adapt(TABLE), sg.fit([TABLE, *site_files])):
        assert get_counts(model) == get_counts(pooled)
        pd.testing.assert_frame_equal(
            model.predict(TEST_TABLE), pooled.predict(TEST_TABLE), atol=1e-4
        )
    assert get_counts(pooled.adapt(site_files)) == get_counts(pooled)


def test_reencoded_images_with_new_ones_count_once(joint_model):
    noise = np.random.default_rng(0).normal(0, 0.02, (len(SITE_A_TABLE), 64))
    reencoded = SITE_A_TABLE.assign(embedding=list(np.stack(SITE_A_TABLE["embedding"]) + noise))
    assert get_counts(joint_model.adapt([reencoded, TEST_TABLE[:1]]))["a"]["A"] == 13


def test_adapt_adds_new_images_and_rejects_possibly_shared_ones(joint_model):
    assert get_counts(joint_model.adapt(TEST_TABLE[:1]))["a"]["A"] == 13
    for partial_table in (SITE_A_TABLE[:10], SITE_A_TABLE[:1].assign(label="B")):
        with pytest.raises(sg.ShiftgraphError, match="cannot tell which of these"):
            joint_model.adapt(partial_table)
    with pytest.raises(sg.ShiftgraphError, match="would count twice"):
        joint_model.adapt(SITE_A_TABLE.assign(domain="clinic"))


def fit_on_site_file(feature_count, new_count, directory):
    """Return a model of a file of 30 samples a class, those samples, and `new_count` a class."""
    domains = SyntheticDomains(feature_count)
    shared_table = make_embedding_table(domains.draw(30, a="ABC"))
    new_table = make_embedding_table(domains.draw(new_count, a="ABC"))
    sg.share(shared_table, directory / "a.site")
    return sg.fit(directory / "a.site"), shared_table, new_table


@pytest.mark.parametrize(("feature_count", "is_certain"), [(32, False), (256, True)])
def test_new_images_are_added_to_site_file(feature_count, is_certain, tmp_path, caplog):
    model, shared_table, new_table = fit_on_site_file(feature_count, 60, tmp_path)
    model = model.adapt(new_table)
    assert get_counts(model)["a"] == dict.fromkeys("ABC", 90)
    assert ("would count twice" in caplog.text) != is_certain

    model = model.adapt([shared_table, new_table])
    assert get_counts(model)["a"] == dict.fromkeys("ABC", 90)
    assert not model.training_state.shared


@pytest.mark.parametrize(("feature_count", "new_count"), [(32, 300), (8, 31)])
def test_new_images_that_could_include_site_file_are_rejected(feature_count, new_count, tmp_path):
    """As many of these samples resemble the file's as would if they included the file's."""
    model, shared_table, new_table = fit_on_site_file(feature_count, new_count, tmp_path)
    with pytest.raises(sg.ShiftgraphError, match="cannot tell which of these"):
        model.adapt(new_table)
    model = model.adapt(shared_table).adapt(new_table)
    assert get_counts(model)["a"] == dict.fromkeys("ABC", 30 + new_count)


@pytest.mark.parametrize(("shared_count", "new_count"), [(90, 90), (60, 120), (45, 0), (1, 0)])
def test_new_images_mixed_with_shared_ones_are_rejected(shared_count, new_count, tmp_path):
    model, shared_table, new_table = fit_on_site_file(32, 40, tmp_path)
    with pytest.raises(sg.ShiftgraphError, match="cannot tell which of these"):
        model.adapt(pd.concat([shared_table[:shared_count], new_table[:new_count]]))


def test_site_file_is_never_ignored_for_other_images(tmp_path):
    domains = SyntheticDomains(feature_count=32)
    sg.share(make_embedding_table(domains.draw(30, a="ABC")), tmp_path / "a.site")
    model = sg.fit(make_embedding_table(domains.draw(200, a="ABC")))
    with pytest.raises(sg.ShiftgraphError, match="cannot tell which of them"):
        model.adapt(tmp_path / "a.site")


def test_large_site_file_is_superseded_by_its_images_and_a_few_more(tmp_path):
    table = make_embedding_table(SyntheticDomains(feature_count=32).draw(203, a="ABC"))
    sg.share(table[:600], tmp_path / "a.site")
    assert get_counts(sg.fit(tmp_path / "a.site").adapt(table))["a"] == dict.fromkeys("ABC", 203)


@pytest.mark.parametrize("site", ["a", "clinic"])
def test_forget_rejects_unlabelled_images_that_are_in_site_file(joint_model, site):
    groups = [f"p{index % 4}" for index in range(len(SITE_A_TABLE))]
    model = joint_model.adapt(SITE_A_TABLE.assign(label=None, group=groups, domain=site))
    for arguments in ({"group": "p1"}, {"data": SITE_A_TABLE[:1]}):
        with pytest.raises(sg.ShiftgraphError, match="may be in the statistics"):
            model.forget(**arguments)
    assert model.forget(domain="a").classes == [*"ABD"]


def test_forget_removes_new_images_beside_site_file(joint_model):
    with pytest.raises(sg.ShiftgraphError, match="may be in the statistics"):
        joint_model.forget(SITE_A_TABLE[:1])
    model = joint_model.adapt(TEST_TABLE[:2].assign(group="new"))
    assert get_counts(model.forget(group="new")) == get_counts(joint_model)


def test_repeated_file_counts_once_and_newer_file_replaces_it(joint_model, site_files, tmp_path):
    assert get_counts(sg.fit([*site_files, site_files[0]])) == get_counts(joint_model)
    sg.share(NEWER_TABLE, tmp_path / "newer.site")
    assert get_counts(joint_model.adapt(tmp_path / "newer.site"))["a"]["A"] == 11
    with pytest.raises(sg.ShiftgraphError, match="Two different files"):
        sg.fit([*site_files, tmp_path / "newer.site"])
    sg.share(SITE_A_TABLE.assign(domain="c"), tmp_path / "c.site")
    with pytest.raises(sg.ShiftgraphError, match="would count twice"):
        sg.fit([*site_files, tmp_path / "c.site"])


def test_newer_file_beside_added_images_is_rejected(joint_model, site_files, tmp_path):
    model = joint_model.adapt(TEST_TABLE[:1])
    assert get_counts(model.adapt(site_files[0])) == get_counts(model)
    sg.share(NEWER_TABLE, tmp_path / "newer.site")
    with pytest.raises(sg.ShiftgraphError, match="cannot tell which of them"):
        model.adapt(tmp_path / "newer.site")


LARGE_TABLE = make_embedding_table(DOMAINS.draw(200, a="AB"))


@pytest.mark.parametrize(
    "selection",
    [slice(1, 200), slice(0, 201), slice(2, 202), slice(21, 200)],
    ids=["one withdrawn", "one added", "one swapped in each class", "twenty more left out"],
)
@pytest.mark.parametrize("known_from", ["cache", "output directory"])
def test_share_rejects_file_that_differs_by_few_images(
    selection, known_from, tmp_path, empty_cache_directory
):
    first_path = tmp_path / "a.site"
    sg.share(LARGE_TABLE[:200], first_path)
    for path in [first_path] if known_from == "cache" else empty_cache_directory.glob("*"):
        path.unlink()
    with pytest.raises(sg.ShiftgraphError, match="could subtract them"):
        sg.share(LARGE_TABLE[selection], tmp_path / "second.site")
    assert not (tmp_path / "second.site").exists()


def test_share_accepts_same_images_or_many_more(tmp_path):
    for table in (LARGE_TABLE[:200], LARGE_TABLE[:200][::-1], LARGE_TABLE[:260]):
        assert sum(sg.share(table, tmp_path / "a.site").counts.values()) == len(table)


def test_damaged_site_file_is_rejected(site_files, tmp_path):
    arrays = load_file(site_files[0]) | {"mean": np.full((3, 64), np.inf, np.float32)}
    with safe_open(site_files[0], "np") as file:
        save_file(arrays, tmp_path / "infinite.site", file.metadata())
    (tmp_path / "truncated.site").write_bytes(site_files[0].read_bytes()[:-9])
    for name in ("infinite.site", "truncated.site"):
        with pytest.raises(sg.ShiftgraphError, match="damaged"):
            sg.fit(tmp_path / name)


@pytest.mark.parametrize(
    ("table", "file_name", "message"),
    [
        (TABLE, "x.site", "Choose one with `domain=`"),
        (SITE_A_TABLE[:6], "x.site", "No class has 5"),
        (SITE_A_TABLE, "x.csv", "End .* in .site"),
    ],
)
def test_share_rejects_invalid_request(table, file_name, message, tmp_path):
    with pytest.raises(sg.ShiftgraphError, match=message):
        sg.share(table, tmp_path / file_name)


def test_site_file_is_rejected_by_other_methods_and_by_predict(joint_model, site_files):
    with pytest.raises(sg.ShiftgraphError, match="default method"):
        sg.fit(site_files, method="logistic")
    with pytest.raises(sg.ShiftgraphError, match="holds no images"):
        joint_model.predict(site_files[0])


def test_commands_build_joint_model_from_directories(
    run_cli, train_directory, holdout_directory, tiny_encoder_directory
):
    for site, name, size in (("a", "a", 32), ("b", "b", 32), ("b", "other", 48)):
        options = [
            "--encoder",
            tiny_encoder_directory,
            "--image-size",
            size,
            "--folders",
            "classes",
        ]
        assert run_cli("share", train_directory / site, "-o", f"{name}.site", *options)[0] == 0
    assert "blue (8)" in run_cli("inspect", "a.site")[1]
    assert "same --encoder" in run_cli("fit", "a.site", "other.site", "-o", "joint")[0]
    assert "3 classes at 2 sites" in run_cli("fit", "a.site", "b.site", "-o", "joint")[1]
    assert run_cli("adapt", "joint", train_directory / "b", "-o", "local")[0] == 0
    model = sg.load("local")
    assert get_counts(model)["b"] == {"red": 8, "green": 8}
    assert list(model.predict(holdout_directory / "b/blue", "b")["closest"]) == ["blue"] * 3
