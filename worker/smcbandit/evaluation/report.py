"""An evaluation's results, and the one HTML file and one JSON file that they are written to."""

import io
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import msgspec
from matplotlib.figure import Figure

from smcbandit.evaluation.plots import style

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: auto; padding: 1rem }}
table {{ margin: 1rem 0; border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #ddd }}
th:first-child, td:first-child {{ text-align: left }}
svg {{ max-width: 100%; height: auto }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


@dataclass
class Report:
    title: str
    method: str
    table: list[list[str]]  # the headings, then the rows
    results: dict[str, object]  # the same and more, unrounded
    figures: dict[str, Figure] = field(default_factory=dict)  # by file name
    notes: list[str] = field(default_factory=list)
    more_tables: list[list[list[str]]] = field(default_factory=list)

    def write(self, page: Path) -> Path:
        """Returns the JSON's path, which is beside the page."""
        parts = [f"<p>{escape(self.method)}</p>", _table(self.table)]
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        parts += [*map(_svg, self.figures.values()), *map(_table, self.more_tables)]
        html = _PAGE.format(title=escape(self.title), body="\n".join(parts))
        page.write_text(html, encoding="utf-8")
        data = {"title": self.title, "method": self.method, "notes": self.notes, **self.results}
        encoded = msgspec.json.encode(data, enc_hook=lambda array: array.tolist())
        page.with_suffix(".json").write_bytes(encoded)
        return page.with_suffix(".json")

    def write_figures(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with style():
            for name, figure in self.figures.items():
                figure.savefig(folder / f"{name}.png", dpi=100)


def _table(table: list[list[str]]) -> str:
    headings, *rows = table
    return "\n".join(
        ["<table>", _row("th", headings), *(_row("td", row) for row in rows), "</table>"]
    )


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    with style():
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()[text.getvalue().index("<svg") :]
