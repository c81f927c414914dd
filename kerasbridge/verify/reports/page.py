"""The report as one HTML page, which loads nothing and runs no script."""

from html import escape

from kerasbridge.verify.reports import charts
from kerasbridge.verify.reports.text import HEADING, cells, facts, message
from kerasbridge.verify.result import Result, Row

_PANELS = 12
_STYLE = """
:root { color-scheme: light dark;
  --ink: light-dark(#1c2430, #e3e8ef); --soft: light-dark(#5b6675, #9aa6b5);
  --rule: light-dark(#dfe3e9, #323b47); --paper: light-dark(#fff, #151a21);
  --good: light-dark(#14735a, #4cc9a0); --bad: light-dark(#c0262d, #ff7b7f);
  --open: light-dark(#946200, #e8b44c); --tone: var(--open) }
[class="verified"], .ok { --tone: var(--good) } .differs { --tone: var(--bad) }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 960px; margin: 0 auto; padding: 32px 20px 56px }
header { border-left: 6px solid var(--tone); padding: 14px 20px; border-radius: 4px;
  background: color-mix(in srgb, var(--tone) 8%, transparent) }
h1 { margin: 0 0 4px; font-size: 26px; color: var(--tone) }
h2 { margin: 36px 0 2px; font-size: 18px }
p { margin: 2px 0; overflow-wrap: anywhere } h2 + p { color: var(--soft); margin-bottom: 12px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 18px; margin: 20px 0 }
dt { color: var(--soft) } dd { margin: 0; overflow-wrap: anywhere }
.scroll { overflow-x: auto } .narrow { display: none }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)) }
svg { display: block; width: 100% } text { font-size: 12px; fill: var(--soft) }
.name { font-size: 13px; fill: var(--ink) } .differs .name { fill: var(--bad); font-weight: 600 }
.grid { stroke: var(--rule) } .beyond { fill: var(--soft); opacity: .09 }
.limit { stroke: var(--soft); stroke-dasharray: 3 3 } .dot { fill: var(--tone) }
.ring, .line { fill: none; stroke: var(--tone); stroke-width: 1.6; stroke-linejoin: round }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 5px 10px; border-bottom: 1px solid var(--rule) }
th { color: var(--soft); font-weight: 500 }
td:first-child { overflow-wrap: anywhere; min-width: 7em }
tr > :nth-child(n+3):not(:last-child) { text-align: right; white-space: nowrap }
td:last-child { color: var(--tone) } tr.differs { font-weight: 600 }
@media (max-width: 700px) { .narrow { display: block }
  .wide, tr > :is(:nth-child(2), :nth-child(3), :nth-child(5), :nth-child(6)) { display: none } }
"""


def as_html(result: Result) -> str:
    verdict = result.verdict.capitalize()
    known = "".join(f"<dt>{key}</dt><dd>{escape(text)}</dd>" for key, text in facts(result).items())
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{verdict}: {escape(facts(result)['Model'])}</title><style>{_STYLE}</style><body>",
        f'<header class="{result.verdict}"><h1>{verdict}</h1>',
        *(f"<p>{escape(line)}</p>" for line in message(result)),
        f"</header><dl>{known}</dl>",
    ]
    if result.rows:
        parts += [*_by_layer(result.rows), *_by_step(result.rows), *_figures(result.rows)]
    return "\n".join([*parts, "</body></html>\n"])


def _by_layer(rows: list[Row]) -> list[str]:
    return [
        "<h2>Error by layer</h2>",
        "<p>● The layer alone, on Keras' own input to it. ○&nbsp;End to end. Errors are relative "
        "to each column's scale, and the shaded area is beyond the tolerance.</p>",
        f'<div class="wide">{charts.by_layer(rows, narrow=False)}</div>',
        f'<div class="narrow">{charts.by_layer(rows, narrow=True)}</div>',
    ]


def _by_step(rows: list[Row]) -> list[str]:
    sequences = [row for row in rows if len(row.by_step) > 1]
    worst = sorted(sequences, key=lambda row: max(row.by_step), reverse=True)[:_PANELS]
    if not sequences:
        return ["<h2>Error by time step</h2><p>No sequence was compared.</p>"]
    chosen = f", for the {_PANELS} with the largest errors" if len(sequences) > _PANELS else ""
    return [
        "<h2>Error by time step</h2>",
        f"<p>The worst error at each step of the recurrent layers and other sequences{chosen}.</p>",
        '<div class="panels">',
        *(charts.by_step(row) for row in sequences if row in worst),
        "</div>",
    ]


def _figures(rows: list[Row]) -> list[str]:
    def line(row: Row) -> str:
        columns = "".join(f"<td>{escape(cell)}</td>" for cell in cells(row))
        return f'<tr class="{row.status}">{columns}</tr>'

    return [
        "<h2>Figures</h2><p>A layer is judged alone, and an output end to end.</p>",
        '<div class="scroll"><table><tr>' + "".join(f"<th>{name}</th>" for name in HEADING),
        *map(line, rows),
        "</table></div>",
    ]
