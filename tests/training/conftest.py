import pytest

import fl_core as fl


@pytest.fixture(scope="session")
def digits():
    return fl.load_data("digits")
