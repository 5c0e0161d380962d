"""What each row of a user's table earned: a click, a value, or the opposite of a cost."""

import re
from typing import NamedTuple

from smcbandit.tables.cells import AMOUNT, NUMBER, TRUTH
from smcbandit.tables.headers import plain
from smcbandit.tables.table import Table

_NAMES_A_COST = re.compile(r"cost|loss")


class Rewards(NamedTuple):
    """Both are SQL."""

    amount: str
    is_clicked: str


def read_rewards(table: Table) -> Rewards:
    named = [
        key for key in ("value", "cost", "click") if key in table and table.columns[key].is_named
    ]
    if "cost" in named and len(named) > 1:
        raise ValueError("--cost takes the place of --click and --value")
    key = next((each for each in (*named, "click", "cost") if each in table), "click")
    if key not in table and "value" in table:
        raise ValueError(
            f"{table.name} has no column of clicks; name one with --click. Or, if "
            f"{table.name_of('value')!r} is what each impression earned, name it with --value"
        )
    if key == "cost":
        return _of_costs(table)
    if key == "click" and not ("click" in table and plain(table.name_of(key)) == "reward"):
        if "value" in table:
            table.notes.append(
                f"The gain is in clicks. For the gain in {table.name_of('value')!r}, give --value."
            )
        return Rewards(clicks := _clicks(table), f"{clicks} > 0")
    amount = table.read_numbers(key, AMOUNT)
    has_clicks = key == "value" and "click" in table and table[key] != table["click"]
    if not has_clicks:
        return Rewards(amount, f"{amount} > 0")
    if blanks := table.count(f"{(clicks := _clicks(table))} > 0 AND is_missing({table[key]})"):
        table.notes.append(f"{blanks:,} of the clicks have no {table.name_of(key)!r}, and earn 0.")
    return Rewards(amount, f"{amount} > 0 OR {clicks} > 0")


def _clicks(table: Table) -> str:
    cell = table["click"]
    if _NAMES_A_COST.search(plain(name := table.name_of("click"))):
        raise ValueError(f"{table.name}: {name!r} is a cost, so name it with --cost")
    clicks, blanks = table.read("click", TRUTH), table.count(f"is_missing({cell})")
    if blanks and table.first(f"{clicks} = 0 AND NOT is_missing({cell})") is not None:
        table.notes.append(f"{blanks:,} rows with nothing in {name!r} count as not clicked.")
    return clicks


def _of_costs(table: Table) -> Rewards:
    """Vowpal Wabbit's are 0 for nothing and less for a reward, or else 1 and 0."""
    cost = table.read_numbers("cost", NUMBER)
    if (above := table.first(f"{cost} > 0")) is None:
        amount = f"coalesce(-{cost}, 0)"
    elif table.first(f"coalesce({cost}, -1) NOT IN (0, 1)") is None:
        amount = f"(1 - {cost})"
    else:
        why = "is above 0. Costs must all be 0 or less, as the opposite of a reward, or all 0 or 1"
        raise table.fault(above, "cost", why)
    return Rewards(amount, f"{amount} > 0")
