"""Finds each peer's best single setting, and each world's best peer in hindsight.

Grids are searched on tuning seeds. The best settings then run a short heat on the test seeds, and
those that could still win run the rest. So slow peers spend little time where they are far behind.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scipy.stats import gmean

from benchmarks.quality.entrants import Contestant, Peer
from benchmarks.quality.runs import Runs, Trial

FIRST_TUNING_SEED = 10_000
HEAT_SEEDS = 12
_WITHIN_REACH = 1.3  # of the heat's winner
_MOST_IN_FINAL = 4


class Standing(NamedTuple):
    entry: Contestant
    seeds: range  # the test seeds that it ran, in every world


class Peers(NamedTuple):
    singles: list[Standing]  # best first
    hindsight: dict[str, Contestant]


class Tournament:
    def __init__(self, runs: Runs, peers: Iterable[Peer], worlds: Iterable[str]) -> None:
        self._runs, self._peers, self._worlds = runs, list(peers), list(worlds)

    def rank(self, seeds: range) -> Peers:
        runs = self._runs
        runs.complete(
            _tuning(peer, entry, world)
            for peer in self._peers
            for entry in peer.grid
            for world in self._worlds
        )
        singles = self._run_singles(list(map(self._best_single, self._peers)), seeds)
        finals = self._run_finals(singles, seeds)
        return Peers(singles, {k: min(own, key=runs.share).entry for k, own in finals.items()})

    def _overall(self, entry: Contestant, seeds: range) -> float:
        return float(gmean([self._runs.share(Trial(entry, each, seeds)) for each in self._worlds]))

    def _best_single(self, peer: Peer) -> Contestant:
        return min(peer.grid, key=lambda own: self._overall(own, _tuning(peer, own, "").seeds))

    def _run_singles(self, entries: list[Contestant], seeds: range) -> list[Standing]:
        heat, overall = seeds[:HEAT_SEEDS], self._overall
        self._runs.complete(Trial(e, world, heat) for e in entries for world in self._worlds)
        reach = _WITHIN_REACH * min(overall(entry, heat) for entry in entries)
        singles = [Standing(e, seeds if overall(e, heat) <= reach else heat) for e in entries]
        self._runs.complete(Trial(e, world, own) for e, own in singles for world in self._worlds)
        return sorted(singles, key=lambda single: (single.seeds != seeds, overall(*single)))

    def _run_finals(self, singles: list[Standing], seeds: range) -> dict[str, list[Trial]]:
        runs = self._runs
        heats = {
            world: [Trial(entry, world, seeds[:HEAT_SEEDS]) for entry in self._finalists(world)]
            for world in self._worlds
        }
        runs.complete(trial for heat in heats.values() for trial in heat)
        finals = {}
        for world, heat in heats.items():
            by_share = {runs.share(trial): trial.entry for trial in reversed(heat)}  # drops twins
            shares = [share for share in sorted(by_share) if share <= _WITHIN_REACH * min(by_share)]
            entries = [by_share[share] for share in shares[:_MOST_IN_FINAL]]
            entries += [single.entry for single in singles if single.seeds == seeds]
            finals[world] = [Trial(entry, world, seeds) for entry in entries]
        runs.complete(trial for final in finals.values() for trial in final)
        return finals

    def _finalists(self, world: str) -> Iterator[Contestant]:
        for peer in self._peers:
            shares = {entry: self._runs.share(_tuning(peer, entry, world)) for entry in peer.grid}
            yield from sorted(shares, key=shares.__getitem__)[: peer.finalists]


def _tuning(peer: Peer, entry: Contestant, world: str) -> Trial:
    return Trial(entry, world, range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + peer.tuning_seeds))
