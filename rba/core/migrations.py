"""What earlier releases stored, in today's shape: pickled objects, and the summaries behind a report.

This runs when something is loaded, and the rest of the code knows only today's shapes. A rule's file and a
stream's state carry a version of their own, and are brought up to date by their readers.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]

MOVED = {
    "rba.balancing": "rba.calibration",
    "rba.balancing.result": "rba.calibration.balance",
    "rba.calibration.sweeping": "rba.calibration.sweep",
    "rba.comparing": "rba.auditing",
    "rba.comparing.result": "rba.auditing.comparison",
    "rba.core.doubts": "rba.core.cautions",
    "rba.corpus": "rba.inputs.corpus",
    "rba.decisions": "rba.core.decisions",
    "rba.errors": "rba.core.errors",
    "rba.io": "rba.inputs",
    "rba.io.options": "rba.inputs.options",
    "rba.language": "rba.auditing",
    "rba.language.mentions": "rba.auditing.mentions",
    "rba.metrics.counts": "rba.core.counts",
    "rba.metrics.reference": "rba.core.reference",
    "rba.monitoring": "rba.serving",
    "rba.monitoring.result": "rba.serving.monitor",
    "rba.predictions": "rba.rule.predictions",
    "rba.rule.part_output": "rba.rule.decoding",
}
"""A pickle names each class by its module. These modules are gone, and their classes are in those."""

RENAMED = {"Decided": "rba.rule.decoding.PartOutput", "Unstated": f"{__name__}._DefaultMargin"}

_RULE: State = {"label": None, "cutoffs": None, "offsets": {}, "temperature": 0.0}


class _DefaultMargin(float):
    """It marked a margin that nobody gave, which is now None."""

    def __new__(cls, value: float) -> Any:
        return None


def renamed(name: str) -> Any:
    """A module's `__getattr__`, for a class that a pickle may still ask it for."""
    if name not in RENAMED:
        raise AttributeError(name)
    return _named(RENAMED[name])


def _named(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


class _Forwarder:
    """A finder and loader of the `MOVED` modules. Their base classes would add 15 ms to every start."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(importlib.import_module(MOVED[module.__name__]))
        vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})
        vars(module)["__getattr__"] = renamed


def forward_old_modules() -> None:
    sys.meta_path.append(_Forwarder())


class Migrated:
    """A class that users pickle. On loading, it gains the default of whatever was added since."""

    def __setstate__(self, state: State) -> None:
        kind = type(self)
        if is_dataclass(kind):
            made = {f.name: f.default_factory() for f in fields(kind) if f.default_factory is not MISSING}
            added = {f.name: f.default for f in fields(kind) if f.default is not MISSING} | made
        else:
            parameters = inspect.signature(kind).parameters.values()
            added = {each.name: each.default for each in parameters if each.default is not each.empty}
        state = added | _STEPS.get(kind.__name__, dict)(state)
        # scikit-learn's own method warns of a pickle from another of its versions.
        getattr(super(), "__setstate__", vars(self).update)(state)


def _corpus(state: State) -> State:
    """What the scores mean was kept beside them, and is now their schema."""
    if "schema" in state:
        return state
    scale = _named("rba.inputs.kinds.Scale")(
        score_kind=state.pop("score_kind") or "logit",
        thresholds=state.pop("thresholds"),
        positive=state.pop("positive"),
    )
    options = state["options"] or _named("rba.inputs.options.ReadOptions")(blind=state.get("blind", False))
    state.pop("blind", None)
    return state | {
        "schema": _named("rba.inputs.schema.Schema").of(scale, (), state["reference"].groups, options)
    }


_STEPS: Mapping[str, Callable[[State], State]] = {
    "Corpus": _corpus,
    "Rule": lambda state: {"each_group": bool((state.get("requirements") or {}).get("each_group"))} | state,
    "RBAClassifier": lambda state: {"_thresholds": None} | state,
}


def current_summary(stored: Mapping[str, Any]) -> State:
    """A command's summary with the keys that later releases added."""
    steps = {"rba-audit": _audit, "rba-summary": _calibration, "rba-sweep": _sweep}
    return steps[stored["format"]](stored) if stored["format"] in steps else dict(stored)


def _audit(stored: Mapping[str, Any]) -> State:
    audit = {"attribute": None, "blind": None, "gaps": [], "provenance": None, **stored}
    audit["constraints"] = _constraints(audit["constraints"])
    if "requirements" not in audit:
        audit["requirements"] = [_shares(audit, audit["constraints"]["margin"])]
    audit["attributes"] = {column: _audit(alone) for column, alone in audit["attributes"].items()}
    return audit


def _calibration(stored: Mapping[str, Any]) -> State:
    later: State = {"objective": "likelihood", "conflicts": [], "certificate": None, "provenance": None}
    summary = _with_audits(later | dict(stored))
    summary["rule"] = _with_audits(_RULE | summary["rule"])
    summary["holdout"] = summary["holdout"] and _with_audits(summary["holdout"])
    if not summary.get("cautions"):
        own = ({"code": None, "message": message} for message in summary["warnings"])
        summary["cautions"] = [*summary["after"]["warnings"], *own]
    return summary


def _sweep(stored: Mapping[str, Any]) -> State:
    def run(entry: State, limit: float) -> State:
        sides = {
            when: {"requirements": [_shares(entry[when], limit)], "passed": not entry[when]["violations"]}
            | entry[when]
            for when in ("before", "after")
        }
        held_out = entry.get("holdout") and run(entry["holdout"], limit)
        return {**entry, **sides, "limit": limit, "holdout": held_out}

    later = {"swept": "shares", "attribute": None, "objective": "likelihood", "provenance": None}
    runs = [run(entry, entry.get("limit", entry["margin"])) for entry in stored["runs"]]
    return {**later, **stored, "runs": runs}


def _with_audits(figures: State) -> State:
    return figures | {when: _audit(figures[when]) for when in ("before", "after") if when in figures}


def _constraints(stored: State) -> State:
    unset = dict.fromkeys(("total", "positive", "adverse", "each_group"))
    return {"require": {"shares": stored["margin"]}, **unset, **stored}


def _shares(figures: State, margin: float) -> State:
    """The one requirement that there was at first."""
    broken = figures["violations"] or figures.get("above_cap", 0)
    return {
        **dict.fromkeys(("value", "label", "among")),
        "name": "shares",
        "limit": margin,
        "met": not broken if figures["constrained"] else None,
        "checked": figures["constrained"],
        "violations": broken,
        "conclusive": sum(label["status"] == "outside" for label in figures.get("labels", ())),
    }
