import re

import pytest

from smcbandit import Bandit
from smcbandit.service.config.loading import load_settings
from smcbandit.service.config.settings import Settings
from smcbandit.wire.rejections import Reason
from tests.support.environment import ROOT


def test_the_python_example_runs():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (example,) = [each for each in examples if "import Bandit" in each]
    printed = []
    exec(example, {"print": printed.append})
    assert printed[0]["a"] > 0.8


@pytest.mark.parametrize("page", ["other-models.md", "priors.md"])
def test_the_example_specs_make_bandits(page, tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (tmp_path / "settings.toml").write_text(example)
    (spec,) = load_settings(tmp_path / "settings.toml", {}, {}).specs.values()
    allocation = Bandit.from_spec(spec, seed=1).allocation()
    assert max(allocation, key=allocation.get) == spec.arm_ids[0]


@pytest.mark.parametrize("page", ["managed-kafka", "schema-registry", "global-ids", "security"])
def test_the_recipes_are_valid_settings(page, tmp_path):
    recipes = re.findall(r"```toml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert recipes
    for recipe in recipes:
        (tmp_path / "settings.toml").write_text(recipe)
        assert load_settings(tmp_path / "settings.toml", {}, {}) != Settings()


def test_every_reason_for_a_rejection_is_documented():
    text = (ROOT / "docs" / "messages.md").read_text()
    assert [reason for reason in Reason if f"`{reason}`" not in text] == []


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_architecture_names_only_types_and_files_that_exist():
    text, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "worker/smcbandit"
    source = "".join(path.read_text() for path in package.rglob("*.py"))
    types = set(re.findall(r"`([A-Z][a-z]\w+)[`.]", text)) - {"KeyError"}
    assert [
        name for name in types if not re.search(rf"^class {name}\b", source, re.MULTILINE)
    ] == []
    paths = re.findall(r"`(\w+/[\w/]+(?:\.py)?)`", text)
    assert [
        path for path in paths if not ((package / path).exists() or (ROOT / path).exists())
    ] == []
