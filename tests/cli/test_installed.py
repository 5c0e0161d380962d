"""The demo, as a user gets it: installed in a new environment, and run away from the checkout."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.environment import ROOT, unavailable

pytestmark = pytest.mark.packaging


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        unavailable("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / "bin"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_demo_gains_clicks(source, environment, tmp_path):
    pip = environment / "pip"
    run(pip, "uninstall", "--yes", "smcbandit", cwd=tmp_path)
    run(pip, "install", "--constraint", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)
    output = run(environment / "smcbandit", "demo", cwd=tmp_path)
    gain = re.search(r"clicks \(([-+.\d]+)%\) over an even split", output)
    assert float(gain[1]) > 25, output  # an oracle gains 52%, and the best fixed ad about 20%
