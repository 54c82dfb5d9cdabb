import pytest

from tests.reading.runs import Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)
