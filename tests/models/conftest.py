"""Fitted models that tests share, and so must not change."""

import numpy as np
import pytest

import lrl
from tests.models.mixed import draw


@pytest.fixture(scope="package")
def data():
    return draw(150, np.resize([4, 8, 12, 20], 150))


@pytest.fixture(scope="package")
def regressor(data):
    return lrl.MetaRegressor("group").fit(data.X, data.y)


@pytest.fixture(scope="package")
def classifier(data):
    return lrl.MetaClassifier("group").fit(data.X, data.label)
