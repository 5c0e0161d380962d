"""How an evaluation asks for its independent runs to be done."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class Runner(Protocol):
    def __call__(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        """The results, in order. The jobs may be pickled, and run in other processes."""


def run_here(jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    return (job() for job in jobs)


def run_showing(
    runner: Runner, jobs: Sequence[Callable[[], T]], show: Callable[[str, float], None], stage: str
) -> Iterator[T]:
    """`show` takes the stage, and the share of the jobs that are done."""
    show(stage, 0.0)
    for done, result in enumerate(runner(jobs), start=1):
        show(stage, done / len(jobs))
        yield result


class Size(NamedTuple):
    runs: int
    steps: int
    seed: int
