"""The benchmarks' rows as the table and the chart of docs/performance.md."""

import math
from html import escape

_LABELS, _BARS, _ROW = 520, 330, 22


def met(row):
    figure = row["ours"] if row["ratio"] is None else row["ratio"]
    return row["target"] is None or (figure <= row["target"] if row["most"] else figure >= row["target"])


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ratio(row):
    """With the words that say which way it runs."""
    is_time = row["unit"] in ("s", "ms")
    if row["ours"] and row["theirs"] and is_time:
        way = "as long" if math.isclose(row["ratio"], row["ours"] / row["theirs"], rel_tol=0.01) else "as fast"
    elif row["unit"].endswith("/s"):
        way = "as fast"
    else:
        way = "as much" if row["most"] else "as small"
    return f"{_number(row['ratio'])}× {way}"


def table(rows):
    lines = ["| job | beside | tokenmill | the other | ratio | target |", "|---|---|--:|--:|--:|---|"]
    for row in rows:
        ours, theirs = (
            "" if row[side] is None else f"{_number(row[side])} {row['unit']}" for side in ("ours", "theirs")
        )
        ratio, unit = ("", f" {row['unit']}") if row["ratio"] is None else (_ratio(row), "")
        target = "" if row["target"] is None else f"{'≤' if row['most'] else '≥'} {_number(row['target'])}{unit}"
        cells = [row["job"], row["peer"] or "", ours, theirs, ratio, target + ("" if met(row) else " **missed**")]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def chart(rows):
    """How many times as fast as each peer, on a logarithmic scale, with a tick at each target."""
    shown = [row for row in rows if row["ratio"] and row["target"] and not row["most"] and row["unit"] != "MiB"]
    top = math.log(max([2, *(max(row["ratio"], row["target"]) for row in shown)]) * 2)

    def x(ratio):
        return _LABELS + _BARS * math.log(max(ratio, 0.5) * 2) / top

    height = _ROW * (len(shown) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_LABELS + _BARS + 60} {height}" font-size="12" '
        'font-family="system-ui, sans-serif" fill="#24292f"><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_LABELS}" y="16">times as fast (log scale); the tick is the target</text>',
    ]
    for number, row in enumerate(shown, 1):
        y, label = _ROW * number + 6, escape(f"{row['job']} / {row['peer']}".replace("`", ""))
        end = max(x(row["ratio"]), x(row["target"]))
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 12}" text-anchor="end">{label}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{x(row["ratio"]) - _LABELS:.1f}" height="16" '
            f'fill="{"#3b7dd8" if met(row) else "#c2410c"}"/>',
            f'<rect x="{x(row["target"]) - 1:.1f}" y="{y - 2}" width="2" height="20"/>',
            f'<text x="{end + 6:.1f}" y="{y + 12}">{_number(row["ratio"])}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
