"""A comparison in the terminal, within 80 columns."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from did.cli.terminal import KINDS, WEIGHTS, Json, brief_notes, worth_showing
from rba.report.terminal import Fitted, plain, stack


def comparison_report(result: Json) -> RenderableType:
    by_data: dict[str, list[Json]] = {}
    for row in result["rows"]:
        by_data.setdefault(row["data"], []).append(row)
    heading = f"Accuracy in % on the {result['split']} split, with the {WEIGHTS[result['weights']]}."
    several = any(len(row["seeds"]) > 1 for row in result["rows"])
    return stack(
        Group(
            plain(heading, "bold"),
            plain("Mean ± standard deviation over the seeds." if several else "One seed."),
        ),
        *(
            part
            for data, rows in by_data.items()
            for part in (_means(data, rows), _intervals(rows), _biased(rows))
        ),
        brief_notes(result["notes"]),
        plain(
            f"Trained {result['trained']:,} of {result['runs']:,} runs"
            + ("; the rest were finished already" if result["trained"] < result["runs"] else "")
            + f". Wrote compare.json and compare.png to {result['out']}."
        ),
    )


def _intervals(rows: Sequence[Json]) -> RenderableType | None:
    if not (rows := [row for row in rows if row["intervals"]]):
        return None
    columns: dict[str, Sequence[str | Text]] = {"95% over items": [plain(row["name"]) for row in rows]}
    for kind, name in (("average", "Average"), ("worst_group", "Worst")):
        columns[name] = [_range(row["intervals"]["accuracy"][kind], "") for row in rows]
        columns[f"{name}\nvs ERM"] = [
            "" if row["method"] == "erm" else _range(row["intervals"]["gain_over_erm"][kind], "+z")
            for row in rows
        ]
    return Fitted(columns, optional=["Average", "Worst"])


def _range(ends: Sequence[float], sign: str) -> str:
    low, high = (format(100 * end, f"{sign}.{0 if sign == '' else 1}f") for end in ends)
    return f"{low} to {high}"


def _biased(rows: Sequence[Json]) -> RenderableType | None:
    lines = [
        plain(
            f"The biased network of {row['name']} scores {_spread(row['biased_network'])} on held-out "
            f"items (dev, if any), and ERM {_spread(rows[0]['held_out'])}."
        )
        for row in rows[1:]
        if row["biased_network"]["mean"] is not None and rows[0]["method"] == "erm"
    ]
    return Group(*lines) if lines else None


def _means(data: str, rows: Sequence[Json]) -> RenderableType:
    columns: dict[str, Sequence[str | Text]] = {f"{data} ": [plain(row["name"]) for row in rows]}
    for kind in worth_showing({kind: spread["mean"] for kind, spread in rows[0]["accuracy"].items()}):
        columns[KINDS[kind][0].split()[0]] = [_spread(row["accuracy"][kind]) for row in rows]
    gains = [None if row["method"] == "erm" else row["gain_over_erm"]["mean"] for row in rows]
    columns["vs ERM"] = ["" if gain is None else f"{100 * gain:+z.1f}" for gain in gains]
    return Fitted(columns, optional=["Rare", "Worst", "Balanced", "Aligned", "Neutral"])


def _spread(figures: Json) -> str:
    if figures["mean"] is None:
        return "-"
    return f"{100 * figures['mean']:.1f}" + (
        "" if figures["deviation"] is None else f"±{100 * figures['deviation']:.1f}"
    )
