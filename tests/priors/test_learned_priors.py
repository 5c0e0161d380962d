import copy
import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

from smcbandit import Bandit
from smcbandit.cli.main import main
from smcbandit.priors import PriorModel, fitting

pytestmark = pytest.mark.slow

ALPHABETS = {
    "latin": ("abcdefghijklmnopqrstuvwxyz", " "),
    "chinese": ("".join(map(chr, range(0x4E00, 0x4F00))), ""),
    "hindi": ("कखगघचछजझटठडढतथदधनािीुूेैो", " "),
}


def history(seed, campaigns=150, word_sd=0.15, image_sd=0.0, script="latin"):
    """Rows, each with its true `logit` beside the others. Campaigns' levels differ widely."""
    rng, (letters, space), rows = np.random.default_rng(seed), ALPHABETS[script], []
    words = ["".join(rng.choice(list(letters), 4 if space else 2)) for _ in range(60)]
    of_words, of_images = rng.normal(0, word_sd, 60), rng.normal(0, image_sd, 20)
    for campaign in range(campaigns):
        level = rng.normal(-4, 0.7)
        for _ in range(4):
            chosen, image = rng.choice(60, 5), rng.integers(20)
            logit = of_words[chosen].sum() + of_images[image] + rng.normal(0, 0.1)
            counts = {"impressions": 4000, "clicks": rng.binomial(4000, np.exp(level + logit))}
            text, attributes = space.join(words[n] for n in chosen), {"image": f"i{image}"}
            about = {"text": text, "attributes": attributes, "logit": logit}
            rows.append({"campaign_id": campaign, **counts, **about})
    return rows


def logits(model, rows):
    arms = [{"text": row["text"], "attributes": row["attributes"]} for row in rows]
    return np.log1p([arm["prior"]["lift"] for arm in model.apply({"arms": arms})["arms"]])


@pytest.mark.parametrize(
    "world",
    [{"script": name} for name in ALPHABETS] + [{"word_sd": 0.0, "image_sd": 0.4}],
    ids=[*ALPHABETS, "attributes"],
)
def test_later_arms_are_foretold_at_their_true_scale(world):
    rows = history(1, **world)
    found, truth = logits(PriorModel.fit(rows[:480]), rows[480:]), [r["logit"] for r in rows[480:]]
    assert np.corrcoef(found, truth)[0, 1] > 0.8
    assert np.polyfit(found, truth, 1)[0] == pytest.approx(1, abs=0.2)
    assert abs(found.mean()) < 0.1


def spreads_of_useless_text():
    worlds = [history(seed, campaigns=60, word_sd=0.0) for seed in range(8)]
    return [logits(PriorModel.fit(rows), rows[:40]).std() for rows in worlds]


def test_useless_text_is_not_trusted(monkeypatch):
    spreads = spreads_of_useless_text()
    assert spreads.count(0) >= 6
    assert max(spreads) < 0.04
    monkeypatch.setattr(fitting, "_validate", lambda *_: fitting._Forecast(1.0, 100.0, 0.0))
    monkeypatch.setattr(fitting, "_VARIANCES", [0.2])
    assert min(spreads_of_useless_text()) > 0.04


@pytest.fixture(scope="module")
def model():
    return PriorModel.fit(history(2, campaigns=60))


def test_apply_fills_in_only_the_priors_that_are_missing(model):
    text, stated = history(2)[0]["text"], {"alpha": 1, "beta": 50}
    arms = [{"id": "a", "text": text}, {"id": "b"}, {"id": "c", "text": text, "prior": stated}, "d"]
    spec = {"arms": arms, "holdout": 0.1}
    before, filled = copy.deepcopy(spec), model.apply(spec)
    assert spec == before
    assert Bandit.from_spec(filled).arms == list("abcd")
    assert filled["arms"][0].pop("prior")["lift"] != 0
    assert filled["arms"][1].pop("prior") == {"lift": 0}
    assert filled == spec


def test_a_saved_model_is_plain_data_and_gives_the_same_priors(model, tmp_path):
    model.save(path := tmp_path / "priors.json")
    rows, saved = history(2)[:20], json.loads(path.read_text())
    assert (logits(PriorModel.load(path), rows) == logits(model, rows)).all()
    for damage in ({"weights": saved["weights"][:400]}, {"smcbandit_priors": 2}):
        path.write_text(json.dumps(saved | damage))
        with pytest.raises(ValueError, match="is not a model from `learn-priors`"):
            PriorModel.load(path)


@pytest.mark.parametrize(
    "rows", [[], history(1, campaigns=2), [{**history(1)[0], "clicks": 0}] * 9]
)
def test_too_little_history_gives_no_lift(rows):
    assert not logits(PriorModel.fit(rows), history(1)[:4]).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"clicks": 5000}, "row 2: 5000 clicks are more than 4000"),
        ({"impressions": None}, "`impressions` must be a number"),
        ({"campaign_id": None}, "it has no `campaign_id`"),
        ({"attributes": "image"}, "`attributes` must be a map"),
    ],
)
def test_a_bad_row_is_named(change, message):
    first, second, *_ = history(1, campaigns=1)
    with pytest.raises(ValueError, match=message):
        PriorModel.fit([first, second | change])


@pytest.fixture
def learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("smcbandit.evaluation.priors_gain._ALL_RUNS", 60)

    def learn(rows, *flags, header=("test_id", "headline", "impressions", "clicks", "date")):
        with (tmp_path / "tests.csv").open("w", newline="") as file:
            cells = (
                (
                    r["campaign_id"],
                    r["text"],
                    r["impressions"],
                    r["clicks"],
                    1767225600 + r["campaign_id"],
                )
                for r in rows
            )
            csv.writer(file).writerows([header, *cells])
        command = ["campaign", "learn-priors", "tests.csv", "--jobs=1", *flags]
        return " ".join(CliRunner().invoke(main, command).output.split())

    return learn


def test_the_command_reports_a_gain_on_the_latest_tests_and_saves_a_model(learn):
    rows = history(3, campaigns=100, word_sd=0.25)
    said = learn(sorted(rows, key=lambda row: -row["campaign_id"]))
    assert "by 'date', with text from 'headline'. Fitted to the first 70" in said
    assert float(said.split("difference")[1].split()[1].rstrip("%")) > 0  # its interval's low end
    plain = [row | {"attributes": {}} for row in rows]
    assert (
        logits(PriorModel.load("priors.json"), plain) == logits(PriorModel.fit(plain), plain)
    ).all()


def test_the_command_refuses_what_it_cannot_learn_from(learn):
    rows = history(3, campaigns=30)
    assert "has 5 tests with a click and two arms or more" in learn(rows[:20])
    assert "name a column with --text" in learn(rows, header=["test", "x", "views", "clicks", "y"])
    assert "name one with --campaign" in learn(rows, header=["x", "text", "views", "clicks", "y"])
    assert "tests.csv exists, and is not a model" in learn(rows, "--output", "tests.csv")
