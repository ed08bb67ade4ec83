"""The behaviour that every method must have."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import FROZEN_ENCODER_METHODS, SyntheticDomains, make_fast_method
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import shiftgraph as sg

SOURCE = SyntheticDomains()
TRAIN = SOURCE.draw(a="ABC", b="BCD") + SOURCE.draw(6, b="ABE", c="ABCDE").without_labels()
TEST = SOURCE.draw(4, a="ABCD", b="ABCDE", c="ABCD")


@pytest.fixture(scope="module", params=FROZEN_ENCODER_METHODS)
def method_name(request):
    return request.param


@pytest.fixture(scope="module")
def fitted(method_name):
    return make_fast_method(method_name).fit(*TRAIN)


def test_prediction_methods_agree_with_each_other(fitted):
    probabilities = fitted.predict_proba(TEST.x, TEST.domain)
    scores = fitted.unknown_score(TEST.x, TEST.domain)
    closest = fitted.predict_details(TEST.x, TEST.domain).closest
    assert list(fitted.classes_) == list("ABCD")
    assert probabilities.sum(axis=1) == pytest.approx(1)
    if not isinstance(fitted, sg.PrototypeGraph):  # which adjusts the logits for rare classes
        assert list(closest) == list(fitted.classes_[probabilities.argmax(axis=1)])
    expected_labels = np.where(scores > fitted.effective_unknown_threshold, "unknown", closest)
    assert list(fitted.predict(TEST.x, TEST.domain)) == list(expected_labels)
    assert ((scores >= 0) & (scores <= 1)).all()
    assert len(fitted.transform(TEST.x, TEST.domain)) == len(TEST.x)


def test_fit_learns_observed_cells(fitted):
    samples = SOURCE.draw(5, a="ABC", b="BCD")
    predicted = fitted.classes_[fitted.predict_proba(samples.x, samples.domain).argmax(axis=1)]
    assert (predicted == samples.y).mean() > 0.85


@pytest.mark.parametrize("domain_is_given", [True, False])
def test_prediction_is_independent_of_batch(fitted, domain_is_given):
    domains = TEST.domain if domain_is_given else np.full(len(TEST.x), None)
    batch = fitted.predict_details(TEST.x, domains, probabilities=True)
    for index in range(0, len(TEST.x), 5):
        single = fitted.predict_details(TEST.x[[index]], domains[[index]])
        probabilities = fitted.predict_proba(TEST.x[[index]], domains[[index]])[0]
        assert probabilities == pytest.approx(batch.probabilities[index], abs=1e-9)
        assert single.confidence == pytest.approx(probabilities[fitted.classes_ == single.closest])
        assert single.unknown_score[0] == pytest.approx(batch.unknown_score[index], abs=1e-9)
        assert (single.cluster[0], single.domain[0]) == (batch.cluster[index], batch.domain[index])


def test_fit_is_reproducible_and_preserves_global_random_state(fitted):
    import torch

    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    refitted = clone(fitted).fit(*TRAIN)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)
    assert np.array_equal(refitted.predict_proba(TEST.x), fitted.predict_proba(TEST.x))


def test_set_state_restores_identical_predictions(fitted):
    restored = clone(fitted).set_state(fitted.get_state(), [*fitted.classes_], [*fitted.domains_])
    np.testing.assert_equal(
        vars(restored.predict_details(TEST.x, TEST.domain)),
        vars(fitted.predict_details(TEST.x, TEST.domain)),
    )


@pytest.mark.parametrize("missing_value", [np.nan, "", pd.NA])
def test_fit_treats_all_missing_values_as_unlabelled(fitted, missing_value):
    labels = [missing_value if label is None else label for label in TRAIN.y]
    refitted = clone(fitted).fit(TRAIN.x, labels, TRAIN.domain)
    assert np.array_equal(refitted.predict_proba(TEST.x), fitted.predict_proba(TEST.x))


def test_predict_suggests_remedies_for_misspelt_domain(fitted):
    with pytest.raises(sg.ShiftgraphError, match=r"closest is 'b'.*adapt.*`domain=\"auto\"`"):
        fitted.predict(TEST.x, "bb")


def test_predict_infers_domain(fitted):
    samples = SOURCE.draw(5, a="ABC", b="BCD", c="AB")
    assert (fitted.predict_details(samples.x, "auto").domain == samples.domain).mean() > 0.9


def test_fit_accepts_one_sample_per_class(method_name):
    samples = SOURCE.draw(1, a="AB", b="C")
    method = make_fast_method(method_name).fit(*samples + SOURCE.draw(1, b="A").without_labels())
    probabilities = method.predict_proba(samples.x, samples.domain)
    assert list(method.classes_[probabilities.argmax(axis=1)]) == [*"ABC"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_identical_samples_give_finite_scores(method_name):
    labels, domains = [*"ABABAB", None, None, "unknown"], [*"aabbccaab"]
    method = make_fast_method(method_name).fit(np.ones((9, 4)), labels, domains)
    assert np.isfinite(method.predict_proba(np.zeros((1, 4)))).all()
    assert np.isfinite(method.unknown_score(np.ones((1, 4)))).all()


def test_fit_accepts_many_small_domains(method_name):
    samples = SOURCE.draw(150, a="ABC") + SOURCE.draw(3, a="AB").without_labels()
    domains = [f"site {index // 3 % 150}" for index in range(len(samples.y))]
    method = make_fast_method(method_name).fit(samples.x, samples.y, domains)
    assert method.predict_proba(samples.x, domains).shape == (len(domains), 3)
    assert len(method.domains_) == 150


def test_adapt_requires_incremental_method(fitted):
    if isinstance(fitted, sg.PrototypeGraph):
        assert "d" in fitted.adapt(*SOURCE.draw(d="AB")).domains_
    else:
        with pytest.raises(sg.ShiftgraphError, match="cannot adapt"):
            fitted.adapt(*TEST)


def test_closed_set_method_never_predicts_unknown(fitted):
    novel = SOURCE.draw(a="GH")
    is_open_set = isinstance(fitted, sg.PrototypeGraph | sg.DEGAA)
    assert (fitted.effective_unknown_threshold < 1) == is_open_set
    assert is_open_set or "unknown" not in fitted.predict(novel.x, novel.domain)


def test_numpy_methods_never_import_pytorch():
    program = (
        "import sys\n"
        "import numpy as np\n"
        "from shiftgraph.methods.registry import create_method\n"
        "features = np.random.default_rng(0).normal(size=(60, 4))\n"
        "for name in ('prototype-graph', 'logistic', 'nearest-mean'):\n"
        "    method = create_method(name).fit(features, ['a', 'b', None] * 20)\n"
        "    method.set_state(method.get_state(), ['a', 'b'], ['default']).predict(features)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@parametrize_with_checks(
    [sg.PrototypeGraph(), make_fast_method("association-graph"), make_fast_method("logistic")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
