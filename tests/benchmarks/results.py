"""The benchmarks' rows: how they are stored, and shown as a table."""

import json
import math
import os
import platform
import re
import tomllib
from pathlib import Path


def key_of(row):
    """A peer is the same however it was timed, which is said after a comma."""
    return row["job"], row["peer"] and row["peer"].partition(",")[0]


def conditions():
    """What a row was measured on."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = re.sub(r"\(\w+\)| Processor| CPU", "", named[1]).replace("@", "at") if named else platform.machine()
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    return {"version": project["version"], "cores": os.cpu_count(), "processor": processor}


def update(path, rows):
    """Store rows in a file, each in the place of the same one. Gives all that it has."""
    stored = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    latest = list({key_of(row): row for row in (*stored, *rows)}.values())
    if rows:
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in latest))
    return latest


def met(row):
    figure = row["ours"] if row["ratio"] is None else row["ratio"]
    return row["target"] is None or (figure <= row["target"] if row["most"] else figure >= row["target"])


def number(value):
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
    return f"{number(row['ratio'])}× {way}"


def _target(row):
    if row["target"] is None:
        return ""
    unit = f" {row['unit']}" if row["ratio"] is None else ""
    return f"{'≤' if row['most'] else '≥'} {number(row['target'])}{unit}{'' if met(row) else ' **missed**'}"


def table(rows, *, targets):
    lines = ["| job | beside | tokenmill | the other | ratio |" + " target |" * targets]
    lines.append("|---|---|--:|--:|--:|" + "---|" * targets)
    for row in rows:
        sides = ("" if row[side] is None else f"{number(row[side])} {row['unit']}" for side in ("ours", "theirs"))
        cells = [row["job"], row["peer"] or "", *sides, "" if row["ratio"] is None else _ratio(row)]
        lines.append(f"| {' | '.join([*cells, _target(row)] if targets else cells)} |")
    return "\n".join(lines) + "\n"
