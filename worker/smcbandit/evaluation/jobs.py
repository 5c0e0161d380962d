"""How an evaluation asks for its independent runs to be done."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class Runner(Protocol):
    def __call__(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        """The results, in order. The jobs may be pickled, and run in other processes."""


def run_here(jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    return (job() for job in jobs)


class Size(NamedTuple):
    runs: int
    steps: int
    seed: int
