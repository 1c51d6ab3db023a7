"""The end of a run: measure it, and write its summary, model, tables and plots."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import torch

from did.classifier import FORMAT, MODEL_FILE
from did.data.features import Features
from did.data.splits import Data
from did.evaluation import describe, item_cells, measure
from did.methods.adjusted import CrossFitted
from did.scoring import score
from did.training.caveats import caveats
from did.training.folder import HITS_FILE, SUMMARY_FORMAT
from did.training.loop import Examples
from did.training.shortcut import judge
from did.training.supervisor import Supervisor
from did.training.typical import Typicality, typicality
from did.training.views import Views
from rba.core.arrays import Array
from rba.files.output import to_json
from rba.files.writers import write_csv
from rba.nn.checkpoints import save_checkpoint

_LISTED = 5


def finish(supervisor: Supervisor, views: Views | None, started: float, *, plots: bool) -> dict[str, Any]:
    """The summary. Every choice is made by now, so the test split is scored for the first time."""
    data, trainer, folder = supervisor.data, supervisor.trainer, supervisor.folder
    reports: dict[str, dict[str, Any]] = {weights: {} for weights in supervisor.classifiers()}
    hits = {}
    for name in dict.fromkeys([data.held_out, *data.splits.keys() & {"dev"}]):
        labels, hits[f"cells_{name}"] = item_cells(supervisor.origin, data, name)
        for weights, model in supervisor.classifiers().items():
            predicted = score(model, data.split(name).images, trainer.device, trainer.workers).argmax(axis=1)
            reports[weights][name] = describe(model, data, name, predicted)
            hits[f"{weights}_{name}"] = predicted == labels
    chosen, typical = reports[trainer.settings.weights], typicality(trainer)
    biased = _biased_network(supervisor, views, chosen, typical)
    shows_shortcut = bool(typical and typical.informative) and (biased or {}).get("learnt") not in (
        "none",
        "class",
    )
    summary = {
        "format": SUMMARY_FORMAT,
        "format_version": 1,
        "settings": supervisor.origin.settings,
        "source": data.source,
        "encoder": supervisor.origin.encoder,
        "images": {name: len(split) for name, split in data.splits.items()},
        **chosen[data.held_out],
        "by_weights": {
            weights: {name: figures["accuracy"] for name, figures in splits.items()}
            for weights, splits in reports.items()
        },
        "biased_network": biased,
        "typical": _typical_ends(typical, data) if typical and shows_shortcut else None,
        "notes": [
            *data.notes,
            *trainer.method.notes(),
            *caveats(supervisor, chosen[data.held_out], typical, biased),
        ],
        "out": folder and str(folder.path),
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
                from did.training.pictures import write_plots

                write_plots(
                    stage / "plots", supervisor, typical, shows_shortcut, views.size if views else None
                )
    return summary


@torch.no_grad()
def _biased_network(
    supervisor: Supervisor, views: Views | None, classifier: dict[str, Any], typical: Typicality | None
) -> dict[str, Any] | None:
    """Its held-out accuracy beside ERM's, and what follows. On images ERM would be a second run."""
    data, trainer = supervisor.data, supervisor.trainer
    name = "dev" if "dev" in data.splits else data.held_out
    if name == "train" or trainer.settings.destroy == "none":
        return None
    predicted: list[Array] = []
    for batch in trainer.held_out_pass(Examples.of(data.split(name), views.of(name) if views else None)):
        with trainer.device.autocast():
            logits = trainer.method.eval().biased_logits(batch)
        if logits is None:
            return None
        predicted.append(logits.argmax(1).cpu().numpy())
    biased = measure(supervisor.origin, data, name, np.concatenate(predicted))
    erm = views.erm(name) if views else None
    on_training = None
    if typical and any(isinstance(part, CrossFitted) for part in trainer.method.children()):
        right = np.bincount(typical.labels, typical.preferred == typical.labels)
        on_training = float(np.mean(right / np.bincount(typical.labels).clip(min=1)))
    return {
        "split": name,
        "accuracy": biased["accuracy"],
        "erm_accuracy": erm and erm["accuracy"],
        "learnt": judge(biased, erm or classifier[name], data, supervisor.origin.kinds, on_training),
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
