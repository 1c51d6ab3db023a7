"""Results in the terminal, within 80 columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from did.training.supervisor import Progress
from rba.cli.shell import progress_bar
from rba.core.words import plural
from rba.nn.device import Device
from rba.nn.extraction import Extractor
from rba.report.document import figure
from rba.report.terminal import notes, plain, stack, table

Json = Mapping[str, Any]

KINDS = {
    "aligned": ("Aligned", "the shortcut gives the right class"),
    "conflicting": ("Conflicting", "the shortcut gives another class"),
    "neutral": ("Neutral", "no biased attribute value"),
    "rare": ("Rare", "a favoured class without its shortcut"),
    "average": ("Average", "all {}"),
    "balanced": ("Balanced", "the mean over groups"),
    "worst_group": ("Worst group", ""),
    "macro_f1": ("F1", "the mean over labels"),
}
WEIGHTS = {"last": "last weights", "average": "averaged weights", "best": "weights chosen on dev"}
_MOST_NOTES, _MOST_CLASSES = 10, 6


@dataclass(frozen=True)
class Bars:
    """`training` draws a run's progress, and `extractor` that of its encoding. One shows at a time."""

    training: Callable[[str], Progress | None]
    extractor: Extractor


@contextmanager
def progress_bars(device: Device, workers: int | None, cache: Path, no_cache: bool) -> Iterator[Bars]:
    with progress_bar() if device.is_main else nullcontext() as bar:
        task = bar.add_task("Reading", total=None) if bar else None

        def reporter(description: str) -> Progress | None:
            def report(done: int, total: int) -> None:
                assert bar and task is not None
                if not done:
                    bar.reset(task)
                bar.update(task, description=description, completed=done, total=total)

            return report if bar else None

        yield Bars(reporter, Extractor(device, None if no_cache else cache, workers, reporter("Encoding")))


def run_report(summary: Json) -> RenderableType:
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
        _biased_network(summary) if summary["biased_network"] else None,
        _typical(summary, noun) if own and summary["typical"] else None,
        brief_notes(summary["notes"]),
        plain(f"Wrote the model, log and plots to {summary['out']}."),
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
        f"Bias in the training set: prevalence {result['prevalence']:.0%} at the threshold 0.1.",
        f"Its largest magnitude is {largest}.",
    ]
    if (amplification := result["directional_amplification"]) is not None:
        lines.append(f"Bias added by the model: directional amplification {figure(amplification, '+.3f')}.")
    return Group(*map(plain, lines))


def _biased_network(summary: Json) -> RenderableType:
    biased = summary["biased_network"]
    rows = {"The biased network": biased["accuracy"], "ERM": biased["erm_accuracy"]}
    rows["This classifier"] = summary["by_weights"][summary["weights"]][biased["split"]]
    held_out = table(f"On {biased['split']}", "Average", "Balanced")
    for name, accuracy in rows.items():
        if accuracy:
            held_out.add_row(name, figure(accuracy["average"], ".1%"), figure(accuracy["balanced"], ".1%"))
    if summary["settings"]["destroy"] != "patch-shuffle" or summary["settings"]["destroy_size"]:
        return held_out
    why = "the smallest, as dev has no attributes to choose by"
    if biased["sizes_tried"]:
        why = (
            "the smallest"
            if biased["sizes_tried"][-1]["survives"]
            else "the largest that the class does not survive"
        )
    return Group(held_out, plain(f"Patches of {biased['destroy_size']} pixels: {why}."))


def _typical(summary: Json, noun: str) -> RenderableType:
    ends = table("Class", "Most typical", "Least typical", left=3)
    for label, rows in islice(summary["typical"].items(), _MOST_CLASSES):
        ends.add_row(plain(label), *(Group(*map(plain, rows[end][:2])) for end in ("most", "least")))
    where = "plots/typical.png" if noun == "images" else "typical.csv"
    return Group(plain(f"What the most typical {noun} share may be a shortcut: see {where}."), ends)
