"""Results in the terminal, within 80 columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from rich.console import Group, RenderableType

from did.training.session import Progress
from rba.cli.shell import progress_bar
from rba.report.terminal import figure, notes, plain, stack, table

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
    data = ", ".join(filter(None, [source["dataset"], source["distribution"]]))
    headline = f"Trained {method} ({settings['model']}) for {settings['steps']:,} steps on {summary['images']['train']:,} images"
    own = source["dataset"] == "images"
    return stack(
        plain(f"{headline}." if own else f"{headline} of {data}.", "bold"),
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
        plain(f"Wrote compare.json, compare.png and a folder a run to {result['out']}."),
    )


def brief_notes(lines: Sequence[str]) -> RenderableType | None:
    rest = [f"{len(lines) - _MOST_NOTES:,} more notes are in the JSON."] if len(lines) > _MOST_NOTES else []
    return notes([*lines[:_MOST_NOTES], *rest])


def _evaluation(result: Json) -> tuple[RenderableType, RenderableType | None]:
    accuracy, worst = result["accuracy"], min(result["cells"], key=lambda cell: cell["accuracy"])
    with_value = "" if worst["group"] is None else f" with {worst['group']}"
    kinds = table("Images", "Which", "Accuracy", left=2)
    for kind, (name, meaning) in _KINDS.items():
        if accuracy[kind] is not None and (kind != "rare" or accuracy["neutral"] is not None):
            which = meaning or f"{worst['label']}{with_value} ({worst['items']:,} images)"
            kinds.add_row(
                name, plain(which), figure(accuracy[kind], ".1%"), style="bold" if kind == "average" else ""
            )
    heading = f"On {result['items']:,} {result['split']} images, with the {_WEIGHTS[result['weights']]} at step {result['step']:,}:"
    return Group(plain(heading), kinds), _bias(result)


def _bias(result: Json) -> RenderableType | None:
    if result["prevalence"] is None:
        return None
    finite = {value: nats for value, nats in result["magnitude"].items() if nats is not None}
    if result["infinite"]:
        largest = f"infinite ({result['infinite'][0]} never occurs with some class)"
    else:
        value = max(finite, key=finite.__getitem__)
        largest = f"{finite[value]:.2f} nats ({value})"
    return Group(
        plain(f"Training set: prevalence {result['prevalence']:.0%}, largest magnitude {largest}."),
        plain(
            f"Model: directional amplification {figure(result['directional_amplification'], '+.3f')}; 0 adds no bias."
        ),
    )


def _typical(typical: Json) -> RenderableType:
    ends = table("Class", "Most typical", "Least typical", left=3)
    for label, rows in islice(typical.items(), _MOST_CLASSES):
        ends.add_row(plain(label), *(Group(*map(plain, rows[end][:2])) for end in ("most", "least")))
    return Group(plain("What the most typical images share is the shortcut: see plots/typical.png."), ends)


def _comparison(data: str, rows: Sequence[Json]) -> RenderableType:
    known = [kind for kind in _KINDS if any(row["accuracy"][kind]["mean"] is not None for row in rows)]
    hidden = {"rare"} if "neutral" not in known else {"aligned"}
    kinds = [kind for kind in known if kind not in hidden and (kind != "balanced" or len(known) < 4)]
    names = ({"worst_group": "Worst", "conflicting": "Conflict"}.get(kind, _KINDS[kind][0]) for kind in kinds)
    result = table(data, *names, "vs ERM")
    for column in result.columns[1:]:
        column.no_wrap = True
    for row in rows:
        gain = row["gain_over_erm"]["mean"]
        versus = "" if row["method"] == "erm" or gain is None else f"{100 * gain:+.1f}"
        result.add_row(plain(row["name"]), *(_spread(row["accuracy"][kind]) for kind in kinds), versus)
    return result


def _spread(figures: Json) -> str:
    if figures["mean"] is None:
        return "-"
    return f"{100 * figures['mean']:.1f}" + (
        "" if figures["deviation"] is None else f"±{100 * figures['deviation']:.1f}"
    )
