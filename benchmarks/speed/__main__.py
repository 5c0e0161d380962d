"""`make benchmark-speed`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.speed import capped, copies, latency, model, state, throughput, wide
from benchmarks.speed.site import Bench
from local_broker import free_port, local_broker

_PARTS = {
    "throughput": throughput.throughput,
    "conversions": throughput.conversions,
    "copies": copies.copies,
    "model": model.model,
    "latency": latency.latency,
    "wide": wide.wide,
    "pending": state.pending,
    "idle": state.idle,
    "capped": capped.capped,
    "scaling": throughput.scaling,
    "long-run": state.long_run,
}


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--bootstrap", help="A broker to spare.  [default: start one, with Java and Maven]")
@click.option("--scale", type=click.FloatRange(0.05, 10), default=1.0, help="Of the usual work.")
def main(parts: tuple[str, ...], bootstrap: str | None, scale: float) -> None:
    """Measure the worker's speed and memory, on Linux: all parts, or those named."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if bootstrap is None:
            stack.enter_context(local_broker(folder / "kafka", port := free_port()))
            bootstrap = f"127.0.0.1:{port}"
        for name in parts or _PARTS:
            click.echo(f"\n| {name.capitalize()} | Measured |\n|---|---|")
            for what, figure in _PARTS[name](Bench(bootstrap, folder, scale)):
                click.echo(f"| {what} | {figure} |")


if __name__ == "__main__":
    main()
