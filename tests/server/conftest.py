from contextlib import ExitStack

import pytest

from tests.support.offline_server import OfflineServer


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *decisions, **options: stack.enter_context(
            OfflineServer(*decisions, **options)
        )
