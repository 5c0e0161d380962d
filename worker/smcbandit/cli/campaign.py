"""`smcbandit campaign`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click
import msgspec

from smcbandit.cli.lazy_group import LazyGroup
from smcbandit.cli.options import FILE, wall_ms, with_settings
from smcbandit.cli.status import print_decisions, read_decisions
from smcbandit.cli.tables import console, new_table, plain
from smcbandit.service.admin.control import Change, Control, read_campaign_file
from smcbandit.service.config.settings import Settings
from smcbandit.transport.connection import patiently
from smcbandit.transport.scan import scan
from smcbandit.transport.sender import Sender
from smcbandit.wire.codec import encode
from smcbandit.wire.layers import Layer, is_prefix

_File = tuple[Path, str, Layer]  # with its campaign

_settings = with_settings("bootstrap", "format")
_key = click.argument("key", metavar="CAMPAIGN")
_arms = click.option("--arm", "arms", multiple=True, help="Only this arm. May be repeated.")


@click.group(cls=LazyGroup, modules=["fit-priors", "learn-priors"])
def campaign() -> None:
    """Set up and steer campaigns. Running workers take up a change within seconds.

    A CAMPAIGN that ends in * stands for every id with that prefix.
    """


@campaign.command()
@click.argument("files", nargs=-1, required=True, type=FILE)
@click.option("--dry-run", is_flag=True, help="Check, and say what would change.")
@click.option("--priors", type=FILE, help="A model from `learn-priors`, for arms with no prior.")
@_settings
def apply(settings: Settings, files: tuple[Path, ...], dry_run: bool, priors: Path | None) -> None:
    """Check campaign files, TOML or JSON, and publish them if all are good."""
    layers = [(file, *read_campaign_file(file)) for file in files]
    if priors:
        layers = _with_priors(layers, priors)
    control, changes = _control(settings), list[Change]()
    # A prefix goes before the campaigns under it, which are checked against it.
    for file, key, layer in sorted(layers, key=lambda each: (not is_prefix(each[1]), each[1])):
        if key in (change.key for change in changes):
            raise ValueError(f"{file}: campaign {key!r} is in an earlier file too")
        try:
            changes.append(control.apply(key, layer))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
    _publish(settings, changes, dry_run)


@campaign.command("list")
@_settings
def list_campaigns(settings: Settings) -> None:
    """List the campaigns, and the specs for prefixes."""
    control = _control(settings)
    if not control.keys:
        click.echo("No campaigns yet. Send impressions, or run `smcbandit campaign apply`.")
        return
    table = new_table("campaign", "status", "spec", "arms", "impressions", "clicks", text_columns=3)
    for key in control.keys:
        row = [key, "prefix" if is_prefix(key) else "not yet taken up", _spec_state(control, key)]
        if decision := control.decisions.get(key):
            arms = decision.arms.values()
            counts = len(arms), sum(a.impressions for a in arms), sum(a.clicks for a in arms)
            row = [key, decision.status, row[2], *(f"{count:,}" for count in counts)]
        table.add_row(*map(plain, row))
    console().print(table)


@campaign.command()
@_key
@click.option("--json", "as_json", is_flag=True, help="Print the spec and the whole decision.")
@_settings
def show(settings: Settings, key: str, as_json: bool) -> None:
    """Show a campaign's spec, with all that it inherits, and how it is doing."""
    control = _control(settings)
    control.check_known(key)
    spec, error, _ = control.catalogue.resolve(key)
    decision = control.decisions.get(key)
    if as_json:
        click.echo(encode({"spec": spec, "spec_error": error, "decision": decision}, "json"))
        return
    for line in msgspec.json.format(encode(spec, "json").decode(), indent=2).split("\n"):
        click.echo(plain(line).plain)
    if decision:
        print_decisions({key: decision})
    elif error:
        click.echo(plain(f"{key}: its newest spec is not in use: {error}").plain)


@campaign.command()
@_key
@_arms
@_settings
def pause(settings: Settings, key: str, arms: tuple[str, ...]) -> None:
    """Stop serving a campaign or an arm, and keep what was learned."""
    control = _control(settings)
    change = control.pause_arms(key, arms) if arms else control.set_status(key, "paused", "paused")
    _publish(settings, [change])


@campaign.command()
@_key
@_arms
@_settings
def resume(settings: Settings, key: str, arms: tuple[str, ...]) -> None:
    """Undo a pause or a freeze."""
    control = _control(settings)
    change = (
        control.resume_arms(key, arms) if arms else control.set_status(key, "active", "resumed")
    )
    _publish(settings, [change])


@campaign.command()
@_key
@_settings
def freeze(settings: Settings, key: str) -> None:
    """Hold the allocation and stop learning. Serving and totals go on."""
    _publish(settings, [_control(settings).set_status(key, "frozen", "frozen")])


@campaign.command()
@_key
@_arms
@_settings
def reset(settings: Settings, key: str, arms: tuple[str, ...]) -> None:
    """Forget what was learned of a campaign or an arm. The totals are kept."""
    _publish(settings, [_control(settings).reset(key, arms)])


@campaign.command()
@_key
@_settings
def delete(settings: Settings, key: str) -> None:
    """Remove a campaign's spec, model, totals and decision."""
    _publish(settings, [_control(settings).delete(key)])


def _with_priors(files: Sequence[_File], priors: Path) -> list[_File]:
    from smcbandit.priors import PriorModel  # only this needs SciPy

    model, filled = PriorModel.load(priors), []
    for file, key, layer in files:
        try:
            filled.append((file, key, own := model.apply(layer)))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        pairs = zip(layer["arms"], own["arms"], strict=True) if own != layer else ()
        lifts = [f"{new.get('id')} {new['prior']['lift']:+.1%}" for old, new in pairs if new != old]
        said = f"learned lifts: {', '.join(lifts)}" if lifts else "no arm takes a learned prior"
        click.echo(plain(f"{key}: {said}").plain)
    return filled


def _control(settings: Settings) -> Control:
    catalogue, topic = settings.catalogue(), settings.campaigns
    records = patiently(lambda: [record for _, record in scan(settings.connection, topic.topic)])
    catalogue.read(records, topic.format)
    return Control(catalogue, read_decisions(settings), wall_ms())


def _spec_state(control: Control, key: str) -> str:
    decision = control.decisions.get(key)
    if control.catalogue.resolve(key).error or (decision and decision.spec_error):
        return "refused"
    return "stated" if is_prefix(key) or control.catalogue.is_declared(key) else "inherited"


def _publish(settings: Settings, changes: Sequence[Change], dry_run: bool = False) -> None:
    for warning in (warning for change in changes for warning in change.warnings):
        click.echo(plain(f"note: {warning}").plain)
    if not dry_run:
        topic = settings.campaigns
        with closing(Sender(settings.connection)) as sender:
            for key, layer, *_ in changes:
                value = None if layer is None else encode(layer, topic.format)
                sender.send(topic.topic, key.encode(), value)
            sender.flush()
    for change in changes:
        line = f"{change.key}: {change.summary}" + " (dry run: nothing was written)" * dry_run
        click.echo(plain(line).plain)
