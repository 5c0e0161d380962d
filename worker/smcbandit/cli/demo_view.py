"""The demo's picture: who is best, and where the traffic goes."""

from rich.console import Group, RenderableType
from rich.text import Text

from smcbandit.arrays import Floats
from smcbandit.cli.tables import new_table
from smcbandit.evaluation.ad_servers import AdServers, Score
from smcbandit.evaluation.demo_world import ADS, click_rates

COLUMNS = 36
_BARS = " ▁▂▃▄▅▆▇█"


class DemoView:
    def __init__(self) -> None:
        self._history: dict[int, Floats] = {}  # column: the shares when it ended

    def record(self, servers: AdServers) -> None:
        self._history[min(int(COLUMNS * servers.progress), COLUMNS - 1)] = servers.shares

    def render(self, servers: AdServers) -> RenderableType:
        table = new_table("ad", "traffic over time", "true CTR", "learned", "share", text_columns=2)
        rates = click_rates(servers.progress)
        learned = servers.decision.arms if servers.decision else {}
        for index, ad in enumerate(ADS):
            table.add_row(
                f"{'*' if index == rates.argmax() else ' '} {ad}",
                self._timeline(index),
                f"{rates[index]:.2%}",
                f"{learned[ad].ctr:.2%}" if ad in learned else "-",
                f"{servers.shares[index]:.0%}",
            )
        legend = Text(
            "* is the best ad now; green is traffic that an ad got while it was best.", "dim"
        )
        impressions, clicks = servers.score.impressions, servers.score.clicks
        counts = f"{servers.progress:.0%} done: {impressions:,} impressions, {clicks:,} clicks."
        waiting = "" if servers.decision else " No decision yet: is a worker running?"
        return Group(table, legend, Text(counts + waiting))

    def _timeline(self, ad: int) -> Text:
        line = Text()
        for column in range(COLUMNS):
            share = self._history[column][ad] if column in self._history else 0.0
            was_best = ad == click_rates((column + 0.5) / COLUMNS).argmax()
            line.append(_BARS[round(share * (len(_BARS) - 1))], "green" if was_best else "yellow")
        return line


def verdict(score: Score) -> str:
    gained = score.clicks - score.even_split
    return (
        f"{gained:+,.0f} clicks ({gained / score.even_split:+.1%}) over an even split, which would "
        f"earn {score.even_split:,.0f}.\n"
        f"Always knowing the best ad would earn {score.best_possible:,.0f}."
    )
