"""The end of a run: its figures, the notes that go with them, and its files."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from did.classifier import FORMAT, MODEL_FILE, check_scores, log_probabilities
from did.data.features import Features
from did.data.source import PATH_OPTIONS
from did.data.splits import Data
from did.evaluation import describe, empty_cell_notes, item_cells, measure
from did.methods import PLAIN
from did.methods.adjusted import CrossFitted
from did.training.folder import HITS_FILE, SUMMARY_FORMAT, SUMMARY_VERSION
from did.training.loop import Examples
from did.training.shortcut import Typicality, chance, cues, judge, slices, typicality
from did.training.supervisor import Supervisor
from did.training.views import Views
from rba.core.arrays import Array
from rba.core.decisions import NONE
from rba.core.names import file_name, listing
from rba.files.output import to_json
from rba.files.writers import write_csv
from rba.nn.checkpoints import save_checkpoint

_LISTED = 5
_STILL_FALLING = 0.05
"""The loss's fall from one fifth of the run to the last, both as a share and in nats."""
_LEARNT = {
    "class": "The class survives destruction: the biased network knows it even where the attribute is no "
    "help, so debiasing discounts real evidence. Choose a smaller --destroy-size, or another --destroy.",
    "class or shortcut": "The biased network is about as accurate as one that sees everything. Either the "
    "class survives destruction, and debiasing discounts real evidence, or the shortcut nearly decides it. "
    "Attributes for the dev items would tell which.",
    "none": "The biased network knows little about held-out items, so no shortcut was found.",
}


def finish(supervisor: Supervisor, views: Views | None, started: float, *, plots: bool) -> dict[str, Any]:
    """The summary. Every choice is made by now, so the test split is scored for the first time."""
    data, trainer, folder = supervisor.data, supervisor.trainer, supervisor.folder
    reports: dict[str, dict[str, Any]] = {weights: {} for weights in supervisor.classifiers()}
    hits, answers, chosen = {}, {}, reports[trainer.settings.weights]
    for name in dict.fromkeys([data.held_out, *data.splits.keys() & {"dev"}]):
        labels, hits[f"cells_{name}"] = item_cells(supervisor.origin, data, name)
        for weights, model in supervisor.classifiers().items():
            scores = log_probabilities(
                model.network, data.split(name).images, trainer.device, trainer.workers
            )
            answers[weights, name] = check_scores(scores).argmax(axis=1)
            reports[weights][name] = describe(model, data, name, answers[weights, name])
            hits[f"{weights}_{name}"] = answers[weights, name] == labels
    typical, guesses = typicality(trainer), _biased_answers(supervisor, views, chosen)
    biased = _biased_network(supervisor, views, chosen, typical, guesses) if guesses else None
    shows_shortcut = bool(typical and typical.informative) and (biased or {}).get("learnt") not in (
        "none",
        "class",
    )
    sliced = None
    if guesses and not data.label_sets:
        models = {"accuracy": answers[trainer.settings.weights, data.held_out]}
        models |= {"erm_accuracy": views.erm(data.held_out)} if views else {}
        sliced = slices(data.split(data.held_out).labels, guesses[data.held_out], models, data.classes)
    origin = supervisor.origin.to_dict()
    notes = [
        *data.notes,
        *trainer.method.notes(),
        *caveats(supervisor, chosen[data.held_out], typical, biased),
    ]
    summary = {
        "format": SUMMARY_FORMAT,
        "format_version": SUMMARY_VERSION,
        **{key: origin[key] for key in ("settings", "source", "encoder")},
        "images": {name: len(split) for name, split in data.splits.items()},
        **chosen[data.held_out],
        "by_weights": {
            weights: {name: figures["accuracy"] for name, figures in splits.items()}
            for weights, splits in reports.items()
        },
        "biased_network": biased,
        "slices": sliced,
        "shortcut": cues(data, guesses) if guesses and shows_shortcut else None,
        "typical": _typical_ends(typical, data) if typical and shows_shortcut else None,
        "notes": [_without_folders(note, data) for note in notes],
        "out": folder and file_name(folder.path),
        "seconds": round(time.monotonic() - started, 1),
    }
    if folder:
        with folder.finishing() as stage:
            metadata, state = supervisor.stored()
            save_checkpoint(stage / MODEL_FILE, kind=FORMAT, metadata=metadata, state=state)
            np.savez_compressed(stage / HITS_FILE, **hits)  # type: ignore[arg-type]
            (stage / "summary.json").write_text(to_json(summary), encoding="utf-8")
            if typical:
                write_csv(stage / "typical.csv", _typical_columns(typical, data))
            if plots:
                from did.training.plots import write_plots

                write_plots(
                    stage / "plots", supervisor, typical, shows_shortcut, views.size if views else None
                )
    return summary


def _without_folders(note: str, data: Data) -> str:
    folders = {str(Path(path).parent) for name in PATH_OPTIONS if (path := (data.source or {}).get(name))}
    for folder in sorted(folders - {os.sep}, key=len, reverse=True):
        note = note.replace(folder + os.sep, "")
    return note


@torch.no_grad()
def _biased_answers(supervisor: Supervisor, views: Views | None, splits: Iterable[str]) -> dict[str, Array]:
    """The biased network's classes for each held-out split, if it sees destroyed inputs."""
    data, trainer, found = supervisor.data, supervisor.trainer, {}
    if data.held_out == "train" or trainer.settings.destroy == "none":
        return {}
    for name in sorted(splits):
        parts = []
        for batch in trainer.held_out_pass(Examples.of(data.split(name), views.of(name) if views else None)):
            with trainer.device.autocast():
                logits = trainer.method.eval().biased_logits(batch)
            if logits is None:
                return {}
            parts.append(logits.argmax(1).cpu().numpy())
        found[name] = np.concatenate(parts)
    return found


def _biased_network(
    supervisor: Supervisor,
    views: Views | None,
    classifier: Mapping[str, Any],
    typical: Typicality | None,
    answers: Mapping[str, Array],
) -> dict[str, Any]:
    """Its held-out accuracy beside ERM's, and what follows. On pixels ERM would be a second run."""
    data, trainer = supervisor.data, supervisor.trainer
    name = "dev" if "dev" in data.splits else data.held_out
    biased = measure(supervisor.origin, data, name, answers[name])
    erm = measure(supervisor.origin, data, name, views.erm(name)) if views else None
    heads = next((part for part in trainer.method.children() if isinstance(part, CrossFitted)), None)
    on_training = None
    # A network that saw the training items may know them by heart, so its cues must bear it out.
    if typical and (heads or cues(data, answers)):
        right = np.bincount(typical.labels, typical.preferred == typical.labels)
        on_training = float(np.mean(right / np.bincount(typical.labels).clip(min=1)))
    return {
        "split": name,
        "accuracy": biased["accuracy"],
        "erm_accuracy": erm and erm["accuracy"],
        "learnt": judge(biased, erm or classifier[name], data, supervisor.origin.kinds, on_training),
        "followed": float(heads.followed.mean()) if heads and heads.followed.isfinite().all() else None,
        "strength": float(heads.strength.mean()) if heads else None,
        "destroy_size": views.size if views else trainer.settings.destroy_size,
        "sizes_tried": views.tried if views else [],
    }


def _typical_ends(typical: Typicality, data: Data) -> dict[str, Any]:
    ids = data.split("train").ids
    return {
        name: {
            end: [ids[row] for row in rows]
            for end, rows in zip(("most", "least"), typical.ends(label, _LISTED), strict=True)
        }
        for label, name in enumerate(data.classes)
    }


def _typical_columns(typical: Typicality, data: Data) -> dict[str, Any]:
    train, rows = data.split("train"), typical.order()
    texts = train.images.texts if isinstance(train.images, Features) else ()
    return {
        "id": [train.ids[row] for row in rows],
        "label": [data.classes[label] for label in train.labels[rows]],
        "typicality": typical.probability[rows].round(6),
        "looks_like": [data.classes[label] for label in typical.preferred[rows]],
    } | ({"text": [texts[row] for row in rows]} if texts else {})


def caveats(
    supervisor: Supervisor,
    report: Mapping[str, Any],
    typical: Typicality | None,
    biased: Mapping[str, Any] | None,
) -> Iterator[str]:
    """`report` is the evaluation on the held-out split, and `biased` that of the biased network."""
    data, settings = supervisor.data, supervisor.trainer.settings
    if report["accuracy"]["balanced"] < 1.1 * chance(data):
        yield (
            "The model is hardly better than a guess: it has learnt only the shortcut, or nothing. If the "
            "loss in plots/curves.png does not fall, change --learning-rate or --steps."
        )
    if _undertrained(supervisor):
        yield "The run looks undertrained, as its loss had not settled: resume it with more --steps."
    if typical and not typical.informative:
        yield "The biased network cannot tell the classes apart, so the typical images show no shortcut."
    elif biased and biased["strength"] == 0 and biased["learnt"] != "none":
        yield (
            "Plain training seldom repeats the biased network's mistakes, so the classifier was not "
            "adjusted. Either the class itself survives destruction, as a colour or a texture does, or too "
            "few training items break the shortcut for any method to learn from."
        )
    elif biased and biased["learnt"] in _LEARNT:
        yield _LEARNT[biased["learnt"]]
    yield from empty_cell_notes(report)
    if data.held_out == "train":
        yield "No items were held out, so these figures are of the training items."
    if data.held_out == "dev" and settings.weights == "best":
        yield "The weights were chosen on the dev split, so its figures are optimistic."
    if supervisor.trainer.method.needs_attributes == "dev":
        yield f"{settings.to_dict()['method']} trains on dev, so only figures on a test split are held out."
    yield from _of_data(
        data, report, debiased=settings.method not in PLAIN and (biased or {}).get("strength") != 0
    )


def _of_data(data: Data, report: Mapping[str, Any], *, debiased: bool) -> Iterator[str]:
    train = data.split("train")
    if (data.split(data.held_out).attributes == NONE).all() and debiased:
        yield (
            "Held-out items that share the shortcut reward it, so a debiased model can score below ERM on "
            "them. The gain is on atypical items; --attribute-file gives true groups for some of the items."
        )
    if report["accuracy"]["aligned"] is None and (train.attributes == NONE).all() and data.values:
        yield "No training item has an attribute, so none can be called aligned or conflicting."
    if not data.label_sets and (single := (np.bincount(train.labels) == 1).sum()) > len(data.classes) / 2:
        yield (
            f"{single:,} of the {len(data.classes):,} classes have one training item. did learns classes, "
            "not amounts or ids: check the column of labels."
        )
    if data.label_sets and not (seen := train.labels.sum(axis=0)).all():
        unseen = (name for name, known in zip(data.classes, seen, strict=True) if not known)
        yield f"No training item has the labels {listing(unseen)}, so the model cannot learn them."


def _undertrained(supervisor: Supervisor) -> bool:
    trainer = supervisor.trainer
    losses = [row["loss"] for row in supervisor.log if row["step"] > 0]
    if len(losses) < 2 or trainer.settings.steps * trainer.batch_size < len(trainer.train.labels):
        return True
    fifth = max(len(losses) // 5, 1)
    before, last = statistics.fmean(losses[-2 * fifth : -fifth]), statistics.fmean(losses[-fifth:])
    return before - last > _STILL_FALLING * max(before, 1)
