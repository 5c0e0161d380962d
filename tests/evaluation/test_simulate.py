import html
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

from smcbandit.bandit.beta import BetaModel
from smcbandit.cli.main import main
from smcbandit.cli.simulate import EXPERIMENTS

pytestmark = pytest.mark.slow


@pytest.fixture
def simulate(tmp_path):
    def simulate(name, runs, steps, *flags, jobs=1):
        page = tmp_path / "new" / "report.html"
        sizes = ["--runs", runs, "--steps", steps, "--jobs", jobs, "--output", page]
        result = CliRunner().invoke(main, ["simulate", name, *map(str, [*sizes, *flags])])
        assert result.exit_code == 0, result.output
        return page.read_text(), json.loads(page.with_suffix(".json").read_text())

    return simulate


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_writes_one_self_contained_page(simulate, name):
    page, data = simulate(name, 2, 40)
    assert html.escape(data["title"]) in page
    assert "<svg" in page
    assert "<table" in page
    assert not re.search(r"<script|<link|src=|href=\"[^#]", page)


def test_the_seed_decides_the_result_and_the_number_of_processes_does_not(simulate):
    once = simulate("contextual", 2, 30)
    assert simulate("contextual", 2, 30, jobs=2) == once
    assert simulate("contextual", 2, 30, "--seed", 2)[1]["policies"] != once[1]["policies"]


def final_regrets(data):
    return {name: policy["mean_regret"][-1] for name, policy in data["policies"].items()}


def test_context_pays_in_the_contextual_world(simulate):
    regret = final_regrets(simulate("contextual", 4, 800)[1])
    assert regret["static"] < regret["beta"] < regret["random"]


def test_drift_pays_in_the_restless_world(simulate):
    regret = final_regrets(simulate("restless", 2, 1000)[1])
    assert regret["random"] == pytest.approx(1000 / np.pi, rel=0.1)  # half the mean of |sin|
    assert regret["dynamic"] < regret["static"] / 2


def worst_gap_from_an_independent_run(data):
    expected = [[0.276, 0.292, 0.300, 0.309], [0.301, 0.305, 0.308, 0.312], [0.316] * 4]
    return np.abs(np.array([data["flat"], data["editors"], data["oracle"]]) - expected).max()


def test_the_priors_table_matches_an_independent_run(simulate):
    assert worst_gap_from_an_independent_run(simulate("priors", 12_000, 1000)[1]) < 0.003


def test_a_bandit_that_takes_the_mean_for_a_draw_is_caught(simulate, monkeypatch):
    def greedy(self, rng, columns):
        _, alpha, beta = self.posterior()
        return np.append(0.0, (alpha / (alpha + beta))[:, 0])[:, None]

    monkeypatch.setattr(BetaModel, "sample", greedy)
    assert worst_gap_from_an_independent_run(simulate("priors", 12_000, 1000)[1]) > 0.003
