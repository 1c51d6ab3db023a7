"""Results in the terminal, within 80 columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from did.evaluation import worst_kind
from rba.cli.shell import console, print_json
from rba.core.words import plural
from rba.nn.device import is_main_process
from rba.report.document import figure
from rba.report.terminal import Fitted, notes, plain, stack, table

Json = Mapping[str, Any]

KINDS = {
    "aligned": ("Aligned", "the shortcut gives the right class"),
    "conflicting": ("Conflicting", "the shortcut gives another class"),
    "neutral": ("Neutral", "no biased attribute value"),
    "rare": ("Rare", "a favoured class without its shortcut"),
    "average": ("Average", "all {}"),
    "balanced": ("Balanced", "the mean over groups, or classes"),
    "worst_group": ("Worst group", ""),
    "worst_class": ("Worst class", ""),
    "macro_f1": ("F1", "the mean over labels"),
}
WEIGHTS = {"last": "last weights", "average": "averaged weights", "best": "weights chosen on dev"}
_MOST_NOTES, _MOST_CLASSES = 10, 6


def show(result: Json, report: Callable[[], RenderableType], as_json: bool) -> None:
    if is_main_process() and as_json:
        print_json(result)
    elif is_main_process():
        console().print(report())


def run_report(summary: Json, out: Path | None) -> RenderableType:
    settings, source, encoder = summary["settings"], summary["source"], summary["encoder"]
    method = settings["method"] + ("" if settings["destroy"] == "none" else f" + {settings['destroy']}")
    noun = item_noun(encoder, frozen=bool(source["features"]))
    data, own = f"{summary['images']['train']:,} {noun}", source["dataset"] == "images"
    if not own:
        level = f"{source['biased_features']} biased features at {source['correlation']}"
        data += f" of {source['dataset']}, {source['distribution'] or level}"
    if encoder:
        data += f" encoded by {encoder['name']}" + (
            f" at {encoder['size']} pixels" if encoder["size"] else ""
        )
    return stack(
        Group(
            plain(f"Trained {method} for {settings['steps']:,} steps.", "bold"),
            plain(f"Model {settings['model']}, on {data}."),
        ),
        *_evaluation(summary, noun),
        _slices(summary, noun),
        _biased_network(summary) if summary["biased_network"] else None,
        _typical(summary, noun) if own and summary["typical"] else None,
        brief_notes(summary["notes"]),
        plain(f"Wrote the model, log and plots to {out}."),
    )


def item_noun(encoder: Json | None, *, frozen: bool) -> str:
    if encoder:
        return "images" if encoder["reads"] == "images" else "texts"
    return "items" if frozen else "images"


def evaluation_report(result: Json, noun: str) -> RenderableType:
    return stack(*_evaluation(result, noun), brief_notes(result["notes"]))


def brief_notes(lines: Sequence[str]) -> RenderableType | None:
    rest = [f"{len(lines) - _MOST_NOTES:,} more notes are in the JSON."] if len(lines) > _MOST_NOTES else []
    return notes([*lines[:_MOST_NOTES], *rest])


def _evaluation(result: Json, noun: str) -> tuple[RenderableType, RenderableType | None]:
    accuracy, worst = result["accuracy"], min(result["cells"], key=lambda cell: cell["accuracy"])
    with_value = "" if worst["group"] is None else f" with {worst['group']}"
    kinds = table(noun.capitalize(), "Which", "Accuracy", left=2)
    for kind in worth_showing(accuracy):
        name, meaning = KINDS[kind]
        which = plain(
            meaning.format(noun) or f"{worst['label']}{with_value} ({plural(worst['items'], noun[:-1])})"
        )
        kinds.add_row(name, which, figure(accuracy[kind], ".1%"), style="bold" if kind == "average" else "")
    images, weights = f"{result['items']:,} {result['split']} {noun}", WEIGHTS[result["weights"]]
    return Group(plain(f"On {images}, with the {weights} at step {result['step']:,}:"), kinds), _bias(result)


def worth_showing(accuracy: Mapping[str, float | None]) -> list[str]:
    """The kinds that are defined, and that do not repeat another."""
    repeats = {
        "rare": accuracy["neutral"] is None,
        "neutral": accuracy["aligned"] is None,
        "balanced": abs((accuracy["balanced"] or 0) - (accuracy["average"] or 0)) < 0.005,
    }
    return [kind for kind in KINDS if accuracy.get(kind) is not None and not repeats.get(kind)]


def _bias(result: Json) -> RenderableType | None:
    if result["prevalence"] is None:
        return None
    finite = {value: nats for value, nats in result["magnitude"].items() if nats is not None}
    if result["infinite"]:
        largest = f"infinite, as {result['infinite'][0]} lacks some class"
    else:
        value = max(finite, key=finite.__getitem__)
        largest = f"{finite[value]:.2f} nats, for {value}"
    lines = [
        f"In training, {result['prevalence']:.0%} of the items have an attribute value that is biased "
        f"towards a class. The largest magnitude is {largest}."
    ]
    if (amplification := result["directional_amplification"]) is not None:
        lines.append(
            f"The model's directional amplification of that bias is {figure(amplification, '+.3f')}; 0 is "
            "none."
        )
    return Group(*map(plain, lines))


def _slices(summary: Json, noun: str) -> RenderableType | None:
    """Where there are no groups, what the biased network gets wrong stands in for the rare ones."""
    if not summary["slices"] or "worst_class" not in summary["accuracy"]:
        return None
    models = {"accuracy": "Accuracy", "erm_accuracy": "ERM"}
    models = {key: name for key, name in models.items() if key in summary["slices"][0]}
    rows = table("Slice", "Which", *models.values(), left=2)
    for kind, verdict in (("typical", "right"), ("atypical", "wrong")):
        if cells := [cell for cell in summary["slices"] if cell["slice"] == kind]:
            items = sum(cell["items"] for cell in cells)
            means = (sum(cell[key] * cell["items"] for cell in cells) / items for key in models)
            which = f"the biased network is {verdict} ({plural(items, noun[:-1])})"
            rows.add_row(kind.capitalize(), which, *(figure(mean, ".1%") for mean in means))
    return rows


def _biased_network(summary: Json) -> RenderableType:
    biased, destroy = summary["biased_network"], summary["settings"]["destroy"]
    own = summary["by_weights"][summary["weights"]][biased["split"]]
    seen = (
        f"patches of {biased['destroy_size']} pixels, shuffled"
        if destroy == "patch-shuffle"
        else f"{destroy} inputs"
    )
    text = (
        f"The biased network sees only {seen}. On {biased['split']} it scores "
        f"{biased['accuracy']['average']:.1%}, "
    )
    text += (
        f"plain training (ERM) {biased['erm_accuracy']['average']:.1%}, " if biased["erm_accuracy"] else ""
    )
    text += f"and this classifier {own['average']:.1%}."
    if biased["followed"] is not None and biased["strength"]:
        extent = "in full" if biased["strength"] == 1 else f"at {biased['strength']:.0%} strength"
        text += (
            f" ERM repeats {biased['followed']:.0%} of its mistakes, so the classifier was adjusted {extent}."
        )
    return plain(text)


def _typical(summary: Json, noun: str) -> RenderableType:
    cued = {cue["label"]: f"{cue['group']} ({cue['share']:.0%})" for cue in summary["shortcut"] or ()}
    where = "plots/typical.png" if noun == "images" else "typical.csv"
    if cued:
        heading = (
            f"The shortcut: the biased network takes {noun} with these attribute values for the class, even "
            f"when they are of another. See {where}."
        )
        rows = table("Class", "Attribute value (how often)", left=2)
        for label, cue in islice(cued.items(), _MOST_CLASSES):
            rows.add_row(plain(label), plain(cue))
    else:
        heading = f"What the most typical {noun} share may be a shortcut: see {where}."
        rows = table("Class", "Most typical", "Least typical", left=3)
        for label, ends in islice(summary["typical"].items(), _MOST_CLASSES):
            rows.add_row(plain(label), *(plain("".join(ends[end][:1])) for end in ("most", "least")))
    return Group(plain(heading), rows)


def exhibit_report(result: Json, out: Path) -> RenderableType:
    """A table of the paper, with each deviation beside its mean. A figure's numbers are left to its files."""
    columns: dict[str, Sequence[str | Text]] = {}
    for name in result["rows"][0] if result["name"].startswith(("table", "figure2")) else ():
        if f"{name} deviation" in result["rows"][0]:
            spreads = ({"mean": row[name], "deviation": row[f"{name} deviation"]} for row in result["rows"])
            columns[f"{name.capitalize()}, %"] = list(map(_spread, spreads))
        elif not name.endswith("deviation") and (
            name != "data" or len({row[name] for row in result["rows"]}) > 1
        ):
            cells = (row[name] for row in result["rows"])
            columns[name.capitalize()] = [
                plain(cell) if isinstance(cell, str) else figure(cell, ".3g") for cell in cells
            ]
    named = sum(isinstance(cells[0], Text) for cells in columns.values())
    return stack(
        plain(f"{result['caption']}{' (quick setting)' * (result['setting'] == 'quick')}.", "bold"),
        Fitted(columns, left=named) if columns else None,
        brief_notes(result["notes"]),
        plain(f"Wrote {', '.join(result['files'])} to {out}."),
    )


def comparison_report(result: Json, out: Path) -> RenderableType:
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
            + f". Wrote compare.json and compare.png to {out}."
        ),
    )


def _intervals(rows: Sequence[Json]) -> RenderableType | None:
    if not (rows := [row for row in rows if row["intervals"]]):
        return None
    columns: dict[str, Sequence[str | Text]] = {"95% over items": [plain(row["name"]) for row in rows]}
    for kind, name in (("average", "Average"), (worst_kind(rows[0]["accuracy"]), "Worst")):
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
        columns[KINDS[kind][0].replace(" ", "\n")] = [_spread(row["accuracy"][kind]) for row in rows]
    gains = [None if row["method"] == "erm" else row["gain_over_erm"]["mean"] for row in rows]
    columns["vs ERM"] = ["" if gain is None else f"{100 * gain:+z.1f}" for gain in gains]
    return Fitted(columns, optional=["Rare", "Balanced", "Aligned", "Neutral"])


def _spread(figures: Json) -> str:
    if figures["mean"] is None:
        return "-"
    return f"{100 * figures['mean']:.1f}" + (
        "" if figures["deviation"] is None else f"±{100 * figures['deviation']:.1f}"
    )
