"""The demo, as a user gets it: installed in a new environment, and run away from the checkout."""

import re
import shutil
import sys

import pytest

from tests.support.environment import ROOT, unavailable
from tests.support.stack import lend_kernels, run

pytestmark = pytest.mark.packaging


def test_the_demo_installed_from_git_gains_clicks(tmp_path):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        unavailable("this is not a git checkout")
    run(sys.executable, "-m", "venv", tmp_path)
    constraints = "--constraint", ROOT / "constraints.txt"
    run(tmp_path / "bin/pip", "install", *constraints, f"git+{ROOT.as_uri()}", cwd=tmp_path)
    lend_kernels(tmp_path)
    output = run(tmp_path / "bin/smcbandit", "demo", cwd=tmp_path)
    gain = re.search(r"clicks \(([-+.\d]+)%\) over an even split", output)
    assert float(gain[1]) > 25, output  # an oracle gains 52%, and the best fixed ad about 20%
