"""How fast `smcbandit serve` answers: `make benchmark-server`."""
