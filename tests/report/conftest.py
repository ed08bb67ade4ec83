import numpy as np
import pytest
from helpers import SyntheticDomains, make_embedding_table, make_image

import shiftgraph as sg
from report.names import LONG_NAME, MARKUP


@pytest.fixture(scope="package")
def feature_model():
    """Classes A, B and C at domain a. Domain b never labelled C."""
    return sg.fit(make_embedding_table(SyntheticDomains().draw(20, a="ABC", b="AB")))


@pytest.fixture
def draw_table():
    """A function like `SyntheticDomains.draw`, for samples that `feature_model` has not seen."""
    domains = SyntheticDomains()
    domains.rng = np.random.default_rng(1)

    def draw(samples_per_cell, labelled=True, **classes_by_domain):
        samples = domains.draw(samples_per_cell, **classes_by_domain)
        return make_embedding_table(samples if labelled else samples.without_labels())

    return draw


@pytest.fixture(scope="package")
def image_table(tmp_path_factory):
    """Features with image files and awkward names. Classes E and F are only unlabelled."""
    directory, domains = tmp_path_factory.mktemp("report"), SyntheticDomains()
    labelled = domains.draw(24, a="ABCD", b="ABC")
    table = make_embedding_table(labelled + domains.draw(12, b="ABCDEF").without_labels())
    table["path"] = [str(directory / f"{index}, '&.png") for index in table.index]
    for path in table["path"]:
        make_image("red", domains.rng).save(path)
    return table.replace({"label": {"A": MARKUP, "B": LONG_NAME}, "domain": {"b": f"=b{MARKUP}"}})
