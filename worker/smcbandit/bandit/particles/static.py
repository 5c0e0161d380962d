"""Algorithm 1: coefficients that never change, with an MCMC move after each resampling."""

from smcbandit.bandit.links import LINKS
from smcbandit.bandit.particles.evidence import Evidence
from smcbandit.bandit.particles.filter import ParticleFilter
from smcbandit.bandit.particles.mcmc import Chains


class StaticFilter(ParticleFilter, tag="static", kw_only=True):
    def rejuvenate(self, evidence: Evidence) -> None:
        chains = Chains(self.rng, self.cloud, evidence, LINKS[self.link], self.rules)
        # A random walk needs more steps in more dimensions.
        for _ in range(self.spec.moves or 4 + len(self.cloud.priors)):
            chains.sweep()
