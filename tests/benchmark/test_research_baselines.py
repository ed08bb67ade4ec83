import pytest
import sklearn
from helpers import SyntheticDomains

from benchmark.tables import make_feature_table
from shiftgraph.benchmark import run_benchmark

pytestmark = pytest.mark.usefixtures("scripts_on_path")


@pytest.mark.parametrize("class_name", ["SkadaSubspace", "SkadaTransport"])
def test_skada_baseline_adapts_and_restores_sklearn_config(class_name):
    methods = [f"research_baselines:{class_name}"]
    table = make_feature_table("ab")
    result = run_benchmark("pacs-closed", table, cases=["1S1T"], seeds=1, methods=methods)
    assert result["results"][0]["figures"]["accuracy"]["mean"] > 0.5
    assert not sklearn.get_config()["enable_metadata_routing"]


def test_searched_degaa_predicts_with_best_estimator():
    from research_baselines import SearchedDEGAA

    domains = SyntheticDomains()
    train = domains.draw(a="AB") + domains.draw(b="ABC").without_labels()
    test = domains.draw(a="AB")
    method = SearchedDEGAA(trial_count=1).fit(*train)
    closest = method.classes_[method.predict_proba(test.x, test.domain).argmax(axis=1)]
    assert (closest == test.y).mean() > 0.8
