import pytest

from .assertions import make_training_table


@pytest.fixture
def table():
    return make_training_table()
