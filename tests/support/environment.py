import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def unavailable(why):
    """A developer's machine may lack something. CI may not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)
