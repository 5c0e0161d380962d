import pytest

from tests.support.memory_worker import Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
