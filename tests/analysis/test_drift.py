import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from shiftgraph.analysis.drift import Drift, detect_drift, detect_stream_drift
from shiftgraph.analysis.drift_reference import get_drift_reference
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import CUSTOM_FEATURES


@pytest.fixture
def domains():
    """The effects behind `fitted_model`, with other noise."""
    domains = SyntheticDomains()
    domains.rng = np.random.default_rng(1)
    return domains


@pytest.fixture(scope="module")
def fitted_model():
    """Domain b has no labels of D, c has no labels, and d has few images."""
    domains = SyntheticDomains()
    samples = domains.draw(50, a="ABCD", b="ABC") + domains.draw(50, c="ABCD").without_labels()
    return sg.fit(make_embedding_table(samples + domains.draw(3, d="AB")))


def to_embedded_samples(synthetic):
    features = synthetic.x.astype(np.float32)
    return EmbeddedSamples.from_arrays(features, CUSTOM_FEATURES, domain=synthetic.domain)


def run_detection(model, synthetic, domain=None):
    samples = to_embedded_samples(synthetic)
    return detect_drift(model.method, samples, model.predict_samples(samples, domain), domain)


def get_status(model, synthetic, domain=None):
    (drift,) = run_detection(model, synthetic, domain)
    return drift.status


def run_stream_detection(model, *periods):
    """Stream each of `periods` in turn, shuffled, as domain a."""
    shuffled = [period.x[np.random.default_rng(0).permutation(len(period.x))] for period in periods]
    features = np.concatenate(shuffled).astype(np.float32)
    reference = get_drift_reference(model.method, "a")
    return detect_stream_drift(reference, features, model.method.predict(features, "a"))


def shift_features(samples):
    return replace(samples, x=samples.x + 0.6)


def test_http_fields_are_pinned():
    assert Drift("a", 30, "new", "Text.").to_dict() == {
        "domain": "a",
        "images": 30,
        "status": "new",
        "alarm": True,
        "message": "Text.",
    }


@pytest.mark.parametrize("domain", "ac")
def test_status_separates_covariate_shift_prior_shift_and_novelty(fitted_model, domains, domain):
    unchanged = domains.draw(15, **{domain: "ABCD"})
    assert get_status(fitted_model, unchanged) == "steady"
    assert get_status(fitted_model, shift_features(unchanged)) == "pictures"
    assert get_status(fitted_model, domains.draw(6, **{domain: "AAAAAAAAAB"})) == "mix"
    assert get_status(fitted_model, domains.draw(10, **{domain: "ABCDHH"})) == "new"


def test_drift_returns_one_result_per_domain(fitted_model, domains):
    samples = domains.draw(80, a="ABCD") + shift_features(domains.draw(15, b="ABC"))
    a, b = run_detection(fitted_model, samples)
    assert (a.domain, a.image_count, a.alarm) == ("a", 320, False)
    assert (b.domain, b.image_count, b.alarm) == ("b", 45, True)
    assert b.message.startswith("At b, the pictures have changed")
    assert "Check the light" in b.message


def test_images_of_another_domain_are_covariate_shift(fitted_model, domains):
    assert get_status(fitted_model, domains.draw(15, b="ABC"), "a") == "pictures"


def test_class_known_from_other_domains_is_prior_shift(fitted_model, domains):
    assert get_status(fitted_model, domains.draw(15, b="ABCD")) == "mix"
    assert get_status(fitted_model, domains.draw(50, b="D")) == "mix"
    assert get_status(fitted_model, shift_features(domains.draw(15, b="ABCD"))) == "pictures"


def test_novel_class_alarms_even_if_some_was_fitted_unlabelled(domains):
    samples = domains.draw(50, a="ABCD") + domains.draw(30, a="ABCDH").without_labels()
    model = sg.fit(make_embedding_table(samples))
    assert get_status(model, domains.draw(10, a="ABCDH")) == "steady"
    assert get_status(model, domains.draw(50, a="H")) == "new"


def test_images_without_a_domain_are_compared_with_all_domains(fitted_model, domains):
    samples = domains.draw(8, a="ABCD", b="ABC", c="ABCD")
    (drift,) = run_detection(fitted_model, samples, "auto")
    assert (drift.domain, drift.status) == (None, "steady")
    assert get_status(fitted_model, shift_features(samples), "auto") == "pictures"


def test_training_images_do_not_alarm(fitted_model):
    results = run_detection(fitted_model, SyntheticDomains().draw(50, a="ABCD", b="ABC"))
    assert not any(drift.alarm for drift in results)


@pytest.mark.parametrize("frame_count", [3, 10, 50])
def test_bursts_count_once(fitted_model, domains, frame_count):
    scenes = domains.draw(15, a="ABCD")[domains.rng.permutation(60)[: 150 // frame_count]]
    frames = scenes[np.repeat(np.arange(len(scenes.x)), frame_count)]
    frames.x += domains.rng.normal(0, 0.2, frames.x.shape)
    assert get_status(fitted_model, frames) in ("steady", "unsure")


def test_identical_distant_frames_are_covariate_shift(fitted_model, domains):
    black_frames = replace(domains.draw(30, a="A"), x=np.full((30, 48), -2.0))
    drift = run_stream_detection(fitted_model, domains.draw(20, a="ABCD"), black_frames)
    assert "light is off" in drift.message


def test_stream_status_follows_the_latest_images(fitted_model, domains):
    before, after = domains.draw(25, a="ABCD"), domains.draw(15, a="ABCD")
    shifted = domains.draw(8, b="ABC")
    assert run_stream_detection(fitted_model, before, shifted).status == "pictures"
    assert run_stream_detection(fitted_model, before, shifted, after).status == "steady"


def test_prior_shift_never_alarms(fitted_model, domains):
    for _ in range(40):
        classes = domains.rng.choice(list("ABCD"), 50, p=domains.rng.dirichlet([0.3] * 4))
        assert not run_stream_detection(fitted_model, domains.draw(1, a=classes)).alarm


def test_too_few_images_are_unsure(fitted_model, domains):
    (few_recent,) = run_detection(fitted_model, shift_features(domains.draw(4, a="ABCD")))
    assert "it takes 20 images" in few_recent.message
    (few_stored,) = run_detection(fitted_model, shift_features(domains.draw(20, d="AB")))
    assert "keeps 6 images" in few_stored.message
    stores_none = sg.fit(make_embedding_table(domains.draw(20, a="AB")), method="nearest-mean")
    assert get_status(stores_none, shift_features(domains.draw(20, a="AB"))) == "unsure"


def test_unreadable_samples_are_excluded(fitted_model, domains):
    samples = to_embedded_samples(domains.draw(25, a="ABCD"))
    samples.x[:60], samples.error[:60] = 0, "damaged"
    (drift,) = detect_drift(fitted_model.method, samples, fitted_model.predict_samples(samples))
    assert (drift.image_count, drift.status) == (40, "steady")


def test_nearly_identical_training_samples_do_not_alarm(domains):
    samples = domains.draw(1, a="AB")[np.arange(60) % 2]
    jittered = replace(samples, x=samples.x + 1e-6 * domains.rng.normal(size=(60, 48)))
    assert get_status(sg.fit(make_embedding_table(jittered)), samples) in ("steady", "unsure")


def test_unlabelled_samples_that_the_encoder_saw_are_a_valid_reference(fitted_model, domains):
    state = fitted_model.method.training_state_
    index = replace(state.index, seen_by_encoder=~state.index.is_labelled)
    method = fitted_model.method.fit_from_state(replace(state, index=index))
    model = sg.Model(method, None, fitted_model.encoder_id)
    assert get_status(model, domains.draw(15, c="ABCD")) == "steady"
    assert get_status(model, shift_features(domains.draw(15, c="ABCD"))) == "pictures"


def test_reference_is_cached_until_the_method_changes_or_is_deleted(domains):
    method = sg.PrototypeGraph().fit(*domains.draw(a="AB"))
    first = get_drift_reference(method, "a")
    assert get_drift_reference(method, "a") is first
    second = get_drift_reference(method.set_params(unknown_threshold=0.2), "a")
    assert second is not first
    assert get_drift_reference(method.fit(*domains.draw(a="AB")), "a") is not second
    method_reference = weakref.ref(method)
    del method
    gc.collect()
    assert method_reference() is None
