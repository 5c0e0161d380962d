"""The least share of traffic that each arm gets."""

from smcbandit.arrays import Floats

DEFAULT_EVEN_SHARE = 0.01


def floor_for(num_arms: int, stated: float | None) -> float:
    return DEFAULT_EVEN_SHARE / max(num_arms, 1) if stated is None else stated


def apply_floor(win_shares: Floats, floor: float) -> Floats:
    """Gives every arm its floor, and divides the rest by `win_shares`, whose last axis is arms."""
    return floor + max(1.0 - floor * int(win_shares.shape[-1]), 0.0) * win_shares
