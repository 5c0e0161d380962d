"""Sudden changes: of one arm, of all arms, or of the level that they share.

Jumps are too rare for a few dozen particles to try them by chance. So each round the lightest
particles give way to scouts: copies that do jump, and carry the small weight that a jump deserves.
"""

from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.smc.resampling import systematic, vacate_lightest

ONE_ARM, ALL_ARMS, LEVEL = KINDS = range(3)
SCOUT_SHARE = 0.1


class Jumps(NamedTuple):
    arms: Bools  # (particles, arms)
    level: Bools  # (particles,)

    @classmethod
    def none(cls, num_particles: int, num_arms: int) -> "Jumps":
        return cls(np.zeros((num_particles, num_arms), bool), np.zeros(num_particles, bool))


class Plan(NamedTuple):
    weights: Floats
    parents: Ints  # copy these particles...
    scouts: Ints  # ...over these
    jumps: Jumps


def plan_jumps(
    rng: np.random.Generator, weights: Floats, hazard: Floats, num_arms: int, spared: Bools
) -> Plan:
    """`hazard` is each particle's expected number of jumps of each kind; it must be above zero."""
    num_scouts = max(1, round(SCOUT_SHARE * len(weights)))
    chance = -np.expm1(-len(KINDS) * hazard)
    # After a long gap a jump is likely, and the chance that scouts do not carry is simply drawn.
    scouted = np.minimum(chance, SCOUT_SHARE)
    jumping = rng.random(len(weights)) < (chance - scouted) / (1 - scouted)

    parents = rng.permutation(systematic(weights * scouted, num_scouts, rng.random()))
    new_weights, scouts = vacate_lightest(weights * (1 - scouted), num_scouts, rng.random(), spared)
    new_weights[scouts] = weights @ scouted / num_scouts
    jumping[scouts] = True
    hazard = hazard.copy()
    hazard[scouts] = hazard[parents]

    first_kind = rng.integers(len(KINDS), size=len(weights))
    first_kind[scouts] = (first_kind[0] + np.arange(num_scouts)) % len(KINDS)
    kinds = _kinds_given_first(rng, first_kind, hazard) & jumping[:, None]
    one_arm = np.arange(num_arms) == rng.integers(max(num_arms, 1), size=(len(weights), 1))
    arms = kinds[:, [ALL_ARMS]] | (kinds[:, [ONE_ARM]] & one_arm)
    return Plan(new_weights, parents, scouts, Jumps(arms, kinds[:, LEVEL]))


def _kinds_given_first(rng: np.random.Generator, first_kind: Ints, hazard: Floats) -> Bools:
    """(particles, kinds): the first jump's kind, and any other that fits in the time left."""
    chance = -np.expm1(-len(KINDS) * hazard)
    spent = -np.log1p(-rng.random(len(hazard)) * chance) / len(KINDS)
    kinds = rng.standard_exponential((len(hazard), len(KINDS))) < (hazard - spent)[:, None]
    kinds[np.arange(len(hazard)), first_kind] = True
    return kinds
