import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg


@pytest.fixture
def domains():
    """The effects behind `train_table`, with new noise. About one prediction in six is wrong."""
    domains = SyntheticDomains(feature_count=16, noise=2.2)
    domains.draw(750, a="ABC", b="ABC")  # advances the generator past the training and test noise
    return domains


@pytest.fixture(scope="package")
def tables():
    domains = SyntheticDomains(feature_count=16, noise=2.2)
    return [make_embedding_table(domains.draw(count, a="ABC", b="ABC")) for count in (150, 600)]


@pytest.fixture(scope="package")
def train_table(tables):
    return tables[0]


@pytest.fixture(scope="package")
def holdout_table(tables):
    return tables[1]


@pytest.fixture(scope="package")
def base_model(train_table):
    """A model without a policy."""
    return sg.fit(train_table)
