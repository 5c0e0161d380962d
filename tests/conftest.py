import os
import subprocess
from pathlib import Path

import pytest

from tests.support.environment import ROOT, unavailable

RELEASE = "6afa2be"  # it writes format 2


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests on a broker mostly wait. So two processes share them, beside one that computes."""
    on_broker = [item for item in items if item.get_closest_marker("kafka")]
    files = list(dict.fromkeys(item.path for item in on_broker))
    for item in on_broker:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"kafka-{files.index(item.path) % 2}"))


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("SMCBANDIT_") and name not in ("SMCBANDIT_DATA", "SMCBANDIT_TEST_KAFKA"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("SMCBANDIT_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        unavailable(f"no data at {folder}: set SMCBANDIT_DATA, as docs/testing.md describes")
    return folder


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The folder to import the last release from."""
    archive = subprocess.run(["git", "archive", RELEASE, "worker"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks commit {RELEASE}: run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return str(folder / "worker")
