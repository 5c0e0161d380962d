"""smcbandit on wide contexts: as its model allocates, and as a client serves its decisions."""

import numpy as np

from benchmarks.quality.arena import START_MS
from benchmarks.quality.wide_worlds import WideRecipe
from smcbandit import Bandit
from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.bandit.context_table import ContextTable
from smcbandit.serving.rule import Rule
from smcbandit.serving.terms import terms_for
from smcbandit.stream.campaigns.summary import PosteriorSummary
from smcbandit.wire.codec import decode_decision, encode
from smcbandit.wire.decisions import Arm, Decision


class WideOurs:
    def __init__(self, recipe: WideRecipe, rng: np.random.Generator, blind: bool = False) -> None:
        self._arms = [f"{arm:02}" for arm in range(recipe.num_arms)]
        sizes = () if blind else recipe.levels
        self._levels = {
            f"f{number}": np.array([f"site-{level}.example" for level in range(size)], object)
            for number, size in enumerate(sizes)
        }
        spec = {"arms": self._arms, "features": dict.fromkeys(self._levels, "categorical")}
        self.bandit = Bandit.from_spec(spec, seed=int(rng.integers(2**32)))
        self.bandit.update(START_MS, [])
        self._contexts: list[dict[str, str]] = []

    def allocate(self, levels: Ints) -> Floats:
        encoder = self.bandit.state.encoder
        if not any(self.meet(levels)):
            return np.tile(list(self.bandit.allocation().values()), (len(levels), 1))
        table = ContextTable.of_contexts(self._contexts, encoder, START_MS)
        parts = np.array_split(np.arange(len(levels)), len(levels) // 500)  # few, for all the draws
        return np.vstack(
            list(map(self.bandit.allocate_rows, map(table.rows(encoder).__getitem__, parts)))
        )

    def learn(self, ts_ms: int, levels: Ints, arms: Ints, clicked: Bools) -> None:
        names = map(self._arms.__getitem__, arms.tolist())
        self.bandit.update(
            ts_ms, zip(names, self._contexts, [1] * len(arms), clicked.tolist(), strict=True)
        )

    def meet(self, levels: Ints) -> list[dict[str, str]]:
        """Makes the step's contexts."""
        columns = [own[levels[:, n]].tolist() for n, own in enumerate(self._levels.values())]
        rows = zip(*columns, strict=True) if columns else [()] * len(levels)
        self._contexts = [dict(zip(self._levels, row, strict=True)) for row in rows]
        return self._contexts


class WideServed(WideOurs):
    """By the serving rule, from the bytes of a decision."""

    def allocate(self, levels: Ints) -> Floats:
        self.meet(levels)
        decision = decode_decision(encode(decision_of(self.bandit), "json"), "json")
        assert decision
        rule = Rule(decision)
        segments = [rule.segment(context, START_MS) for context in self._contexts]
        shares = {segment: rule.shares(segment, None).learned for segment in set(segments)}
        return np.array([shares[segment] for segment in segments])


def decision_of(bandit: Bandit) -> Decision:
    terms = terms_for(bandit.spec, bandit.arms)
    summary = PosteriorSummary.of(bandit.state, terms)
    arms = {name: Arm(*own[:3], *summary.estimates[name]) for name, own in terms.items()}
    heading = "c", "1-1", 1, 1, START_MS, START_MS, START_MS
    scoring = summary.scoring._asdict()
    return Decision(1, *heading, "active", 0.0, summary.allocation, arms, **scoring)
