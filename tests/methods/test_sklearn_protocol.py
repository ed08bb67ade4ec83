"""What scikit-learn's estimator checks leave out: meta-estimators and metadata routing."""

import pytest
import sklearn
from helpers import SyntheticDomains
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import shiftgraph as sg


def test_settings_are_shown_changed_and_cloned():
    method = clone(sg.PrototypeGraph().set_params(seed=3))
    assert is_classifier(method)
    assert repr(method) == "PrototypeGraph(seed=3)"
    with pytest.raises(ValueError, match="closest is 'seed'"):
        method.set_params(sed=1)


def test_search_routes_the_domain_through_a_pipeline():
    features, labels, domains = SyntheticDomains().draw(6, a="AB", b="AB")
    with sklearn.config_context(enable_metadata_routing=True):
        method = sg.PrototypeGraph().set_fit_request(domain=True).set_score_request(domain=True)
        pipeline = make_pipeline(StandardScaler(), method)
        search = GridSearchCV(pipeline, {"prototypegraph__seed": [0]}, cv=2, error_score="raise")
        search.fit(features, labels, domain=domains)
    assert list(search.best_estimator_[-1].domains_) == ["a", "b"]
    assert search.best_score_ > 0.8
