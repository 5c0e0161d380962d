import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from smcbandit import Bandit
from smcbandit.cli.main import main
from smcbandit.evaluation.fit_priors import fit_mixture
from smcbandit.service.config.loading import load_settings


def history(rates, shown=400):
    clicks = np.random.default_rng(1).binomial(shown, rates)
    return np.column_stack([np.full(len(rates), shown), clicks])


def test_one_beta_is_recovered_despite_the_noise_in_each_rate():
    counts = history(np.random.default_rng(2).beta(8, 400, 4000))
    ((_, alpha, beta),) = fit_mixture(counts, most_components=3)
    assert (alpha, beta) == pytest.approx((8, 400), rel=0.15)
    # Fitting the observed rates themselves takes their noise for spread.
    naive = stats.beta.fit((counts[:, 1] + 0.1) / 400, floc=0, fscale=1)
    assert naive[:2] != pytest.approx((8, 400), rel=0.15)


def test_a_mixture_is_recovered():
    rng = np.random.default_rng(3)
    rates = np.concatenate([rng.beta(5, 245, 3000), rng.beta(30, 170, 1000)])
    found = np.array(fit_mixture(history(rates), most_components=3))
    assert found == pytest.approx(np.array([[0.75, 5, 245], [0.25, 30, 170]]), rel=0.2)


@pytest.mark.parametrize("clicks", [0, 4, 400])
def test_rates_that_look_alike_give_a_prior_no_surer_than_their_counts(clicks):
    ((_, alpha, beta),) = fit_mixture(np.array([[400.0, clicks]] * 6), most_components=3)
    assert alpha + beta <= 2400.1
    assert alpha / (alpha + beta) == pytest.approx(clicks / 400, abs=0.002)


@pytest.fixture
def fit_priors(tmp_path):
    def fit_priors(text, *flags):
        (tmp_path / "history.csv").write_text(text)
        return CliRunner().invoke(
            main, ["campaign", "fit-priors", str(tmp_path / "history.csv"), *flags]
        )

    return fit_priors


ROWS = "".join(f'Catchy,"2,000",{60 + 9 * n}\n"dull ""\\x""",2000,{10 + 4 * n}\n' for n in range(6))


def test_the_output_is_a_settings_file_that_leads_a_bandit(fit_priors, tmp_path):
    text = "Rating,Views,Clicks\n" + ROWS.replace("Catchy", "catchy", 1)
    (tmp_path / "priors.toml").write_text(fit_priors(text, "--class", "rating").stdout)
    classes = load_settings(tmp_path / "priors.toml", {}, {}).default_spec.classes
    assert list(classes) == ["Catchy", 'dull "\\x"']

    spec = json.loads(fit_priors(text, "--class", "rating", "--json").stdout)
    bandit = Bandit.from_spec(spec | {"model": "beta", "arms": [{"id": "a", "prior": "Catchy"}]})
    assert bandit.estimates()["a"].ctr == pytest.approx(82.5 / 2000, rel=0.03)


CATCHY, DULL = ("".join(ROWS.splitlines(keepends=True)[start::2]) for start in (0, 1))


@pytest.mark.parametrize(
    "rows",
    [
        ROWS + "Total,24000,615\n",
        "Всё,24000,615\n" + ROWS,
        CATCHY + ",24000,615\n" + DULL,
        CATCHY + "Catchy Total,12000,495\n" + DULL + "Subtotal,12000,120\nGrand Total,24000,615\n",
        "Catchy,12000,495\n" + CATCHY + DULL + '"dull ""\\x""",12000,120\n',
        ROWS + "Total: Search,31000,700\nTotal: Account,99000,800\n",
        ROWS + "unused,0,0\nunused,,\n",
    ],
    ids=range(7),
)
def test_rows_of_totals_are_left_out_wherever_they_stand(fit_priors, rows):
    header = "class,impressions,clicks\n"
    found = fit_priors("Report\n" * 50 + header + rows)
    assert (found.stdout, "Left out" in found.stderr) == (fit_priors(header + ROWS).stdout, True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("catchy,10,11", ":14: 11 clicks are more than 10"),
        ("catchy,2.500,11", "may be a decimal or thousands"),
        ("catchy,10,-1", "must be a whole number"),
        ("catchy,,11", ":14: 11 clicks are more than 0"),
        ("rare,100,1", "class 'rare' has 1 rows"),
    ],
)
def test_a_bad_row_is_named(fit_priors, row, message):
    assert message in fit_priors(f"class,impressions,clicks\n{ROWS}{row}\n").stderr
