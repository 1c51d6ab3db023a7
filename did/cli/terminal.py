"""Results in the terminal, within 80 columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from did.training.supervisor import Progress
from rba.cli.shell import progress_bar
from rba.report.blocks import Fitted, figure, notes, plain, stack, table

Json = Mapping[str, Any]

_KINDS = {
    "aligned": ("Aligned", "the shortcut gives the right class"),
    "conflicting": ("Conflicting", "the shortcut gives another class"),
    "neutral": ("Neutral", "no biased attribute value"),
    "rare": ("Rare", "a favoured class without its shortcut"),
    "average": ("Average", "all images"),
    "balanced": ("Balanced", "the mean over groups"),
    "worst_group": ("Worst group", ""),
}
_WEIGHTS = {"last": "last weights", "average": "averaged weights", "best": "weights chosen on dev"}
_MOST_NOTES, _MOST_CLASSES = 10, 6


@contextmanager
def training_progress(description: str, *, shown: bool) -> Iterator[Progress | None]:
    if not shown:
        yield None
        return
    with progress_bar() as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def run_report(summary: Json) -> RenderableType:
    settings, source = summary["settings"], summary["source"]
    method = settings["method"] + ("" if settings["destroy"] == "none" else f" + {settings['destroy']}")
    data, own = f"{summary['images']['train']:,} images", source["dataset"] == "images"
    if not own:
        level = f"{source['biased_features']} biased features at {source['correlation']}"
        data += f" of {source['dataset']}, {source['distribution'] or level}"
    return stack(
        Group(
            plain(f"Trained {method} for {settings['steps']:,} steps.", "bold"),
            plain(f"Model {settings['model']}, on {data}."),
        ),
        *_evaluation(summary),
        _typical(summary["typical"]) if own and summary["typical"] else None,
        brief_notes(summary["notes"]),
        plain(f"Wrote the model, log and plots to {summary['out']}."),
    )


def evaluation_report(result: Json) -> RenderableType:
    return stack(*_evaluation(result), brief_notes(result["notes"]))


def comparison_report(result: Json) -> RenderableType:
    by_data: dict[str, list[Json]] = {}
    for row in result["rows"]:
        by_data.setdefault(row["data"], []).append(row)
    heading = f"Accuracy in % on the {result['split']} split, with the {_WEIGHTS[result['weights']]}."
    return stack(
        Group(plain(heading, "bold"), plain("Mean ± standard deviation over the seeds.")),
        *(_comparison(data, rows) for data, rows in by_data.items()),
        brief_notes(result["notes"]),
        plain(
            f"Trained {result['trained']:,} of {result['runs']:,} runs"
            + ("; the rest were finished already" if result["trained"] < result["runs"] else "")
            + f". Wrote compare.json and compare.png to {result['out']}."
        ),
    )


def brief_notes(lines: Sequence[str]) -> RenderableType | None:
    rest = [f"{len(lines) - _MOST_NOTES:,} more notes are in the JSON."] if len(lines) > _MOST_NOTES else []
    return notes([*lines[:_MOST_NOTES], *rest])


def _evaluation(result: Json) -> tuple[RenderableType, RenderableType | None]:
    accuracy, worst = result["accuracy"], min(result["cells"], key=lambda cell: cell["accuracy"])
    with_value = "" if worst["group"] is None else f" with {worst['group']}"
    kinds = table("Images", "Which", "Accuracy", left=2)
    for kind in _worth_showing(accuracy):
        name, meaning = _KINDS[kind]
        which = plain(meaning or f"{worst['label']}{with_value} ({worst['items']:,} images)")
        kinds.add_row(name, which, figure(accuracy[kind], ".1%"), style="bold" if kind == "average" else "")
    images, weights = f"{result['items']:,} {result['split']} images", _WEIGHTS[result["weights"]]
    return Group(plain(f"On {images}, with the {weights} at step {result['step']:,}:"), kinds), _bias(result)


def _worth_showing(accuracy: Mapping[str, float | None]) -> list[str]:
    """The kinds that are defined, and that do not repeat another."""
    repeats = {
        "rare": accuracy["neutral"] is None,
        "balanced": abs((accuracy["balanced"] or 0) - (accuracy["average"] or 0)) < 0.005,
    }
    return [kind for kind in _KINDS if accuracy[kind] is not None and not repeats.get(kind)]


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
        f"Bias in the training set: prevalence {result['prevalence']:.0%} at the threshold 0.1.",
        f"Its largest magnitude is {largest}.",
    ]
    if (amplification := result["directional_amplification"]) is not None:
        lines.append(f"Bias added by the model: directional amplification {figure(amplification, '+.3f')}.")
    return Group(*map(plain, lines))


def _typical(typical: Json) -> RenderableType:
    ends = table("Class", "Most typical", "Least typical", left=3)
    for label, rows in islice(typical.items(), _MOST_CLASSES):
        ends.add_row(plain(label), *(Group(*map(plain, rows[end][:2])) for end in ("most", "least")))
    return Group(plain("What the most typical images share is the shortcut: see plots/typical.png."), ends)


def _comparison(data: str, rows: Sequence[Json]) -> RenderableType:
    columns: dict[str, Sequence[str | Text]] = {f"{data} ": [plain(row["name"]) for row in rows]}
    for kind in _worth_showing({kind: spread["mean"] for kind, spread in rows[0]["accuracy"].items()}):
        columns[_KINDS[kind][0].split()[0]] = [_spread(row["accuracy"][kind]) for row in rows]
    gains = [None if row["method"] == "erm" else row["gain_over_erm"]["mean"] for row in rows]
    columns["vs ERM"] = ["" if gain is None else f"{100 * gain:+z.1f}" for gain in gains]
    return Fitted(columns, optional=["Rare", "Worst", "Balanced", "Aligned", "Neutral"])


def _spread(figures: Json) -> str:
    if figures["mean"] is None:
        return "-"
    return f"{100 * figures['mean']:.1f}" + (
        "" if figures["deviation"] is None else f"±{100 * figures['deviation']:.1f}"
    )
