"""A grid of runs: each method's mean, deviation and interval beside ERM's, and their plot."""

from __future__ import annotations

import os
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from did.classifier import read_as_in_training
from did.data.source import OWN, DataSource
from did.evaluation import worst_kind
from did.methods import find_method
from did.settings import DEFAULT_METHOD, FROZEN_RIVALS, Plan, make_plan, takes_size, usual_destruction
from did.training.folder import Hits, RunFolder
from did.training.run import check_data, run_training
from did.training.supervisor import Diverged, Progress
from rba.core.arrays import Array
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.nn.checkpoints import reading
from rba.nn.extraction import Extractor
from rba.report.canvas import AMBER, BLUE, GREY, INK, RED, Panel, as_percent, inches, legend_below, save

DATA_AXES = ("seed", "distribution", "biased_features", "correlation")
AXES = (*DATA_AXES, "method", "destroy", "destroy_size")
MAX_RUNS = 10_000
DRAWS = 1000
_AT_ONCE = 50
Row = Mapping[str, Any]
_ACCURACY = "Accuracy ± deviation"
_LEVELS = {"correlation": "Correlation (magnitude)", "biased_features": "Biased features (prevalence)"}


@dataclass(frozen=True, eq=False)
class Outcome:
    """A finished run. `biased` and `held_out` are its two networks' average accuracy on dev, or else test."""

    plan: Plan
    accuracy: Mapping[str, float | None]
    biased: float | None
    held_out: float
    hits: Hits | None


def run_grid(
    runs: Sequence[Plan],
    out: Path,
    extractor: Extractor,
    *,
    overwrite: bool = False,
    progress: Callable[[str], Progress | None] | None = None,
    plots: bool = True,
) -> Iterator[tuple[Plan, RunFolder, dict[str, Any] | Diverged, bool]]:
    """Each run's summary, and whether it had to be trained. Finished runs are skipped, and others resume."""
    folders = [RunFolder(out / folder_name(plan)) for plan in runs]
    for plan, folder in zip(runs, folders, strict=True):
        folder.check_free(resume=not overwrite, overwrite=overwrite)
        if not overwrite:
            folder.check_same(plan.options())
    read = lru_cache(maxsize=1)(lambda source: source.read(extractor=extractor))
    if runs[0].source.dataset == OWN:  # A method that does not fit the data stops the grid before it starts.
        for plan in runs:
            check_data(read(runs[0].source), plan.settings)
    for number, (plan, folder) in enumerate(zip(runs, folders, strict=True), start=1):
        summary = None if overwrite else folder.summary()
        if summary and summary["settings"]["steps"] == plan.settings.steps:
            if plan.source.dataset == OWN and (origin := folder.origin()):  # A benchmark cannot change.
                folder.check_images(read_as_in_training(read(plan.source), origin, extractor))
            yield plan, folder, summary, False
            continue
        outcome: dict[str, Any] | Diverged
        with folder.claimed(extractor.device):
            try:
                outcome = run_training(
                    read(plan.source),
                    plan.settings,
                    extractor,
                    folder,
                    resume=not overwrite,
                    overwrite=overwrite,
                    progress=progress and progress(f"Run {number} of {len(runs)}: {folder_name(plan)}"),
                    plots=plots and not plan.source.frozen,  # They would take longer than the run.
                ).summary
            except Diverged as error:
                outcome = error
        yield plan, folder, outcome, True


def describe_grid(
    finished: Sequence[tuple[Plan, RunFolder, dict[str, Any] | Diverged, bool]], split: str | None
) -> dict[str, Any]:
    """What `run_grid` gave, as a row for each data set and method."""
    weights, outcomes, failures = finished[0][0].settings.weights, [], []
    noted: dict[str, list[Path]] = {}
    for plan, folder, summary, _ in finished:
        if isinstance(summary, Diverged):
            failures.append(
                f"{folder_name(plan)} is left out: {summary}".replace(f"{folder.path}{os.sep}", "")
            )
            continue
        with reading(folder.path / "summary.json"):
            split = split or summary["split"]
            if split not in (accuracy := summary["by_weights"].get(weights, {})):
                raise InputError(
                    f"{folder.path} has no {weights} weights measured on {split}: change --split or --weights"
                )
            biased = summary.get("biased_network")
            held_out = accuracy.get("dev", accuracy[split])["average"]
            biased = biased and biased["accuracy"]["average"]
            outcomes.append(Outcome(plan, accuracy[split], biased, held_out, folder.hits(weights, split)))
            for note in summary["notes"]:
                # BiasEnsemble's counts differ from run to run, and would bury the rest.
                if not note.startswith("BiasEnsemble kept"):
                    noted.setdefault(note, []).append(folder_name(plan))
    if not outcomes:
        raise Diverged(f"every run diverged. {failures[0]}")
    notes = failures + [_of_runs(note, runs, len(outcomes)) for note, runs in noted.items()]
    if len({run.plan.settings.seed for run in outcomes}) == 1:
        notes.append("There is one seed, so chance in training is not measured: add some with --seed 0,1,2.")
    if not all(run.hits for run in outcomes):
        notes.append("Runs of an earlier release have no intervals: pass --overwrite to train them again.")
    return {
        "split": split,
        "weights": weights,
        "runs": len(finished),
        "trained": sum(fresh for *_, fresh in finished),
        "diverged": len(failures),
        "rows": summarize(outcomes),
        "notes": notes,
    }


def _of_runs(note: str, runs: Sequence[Path], total: int) -> str:
    if len(runs) == total:
        return note
    return f"{runs[0]}{f' and {len(runs) - 1:,} more' if len(runs) > 1 else ''}: {note}"


def plans(options: Mapping[str, Any]) -> list[Plan]:
    """Every run. ERM comes first on each data set, and class balancing is always among them.

    Each of `AXES` is one value, or several. Runs that share their data follow each other.
    """
    found: dict[Path, Plan] = {}
    options = {**options, **{axis: _values(options.get(axis)) for axis in AXES}}
    for point in product(*(options[axis] or [None] for axis in DATA_AXES)):
        data = {**options, **dict(zip(DATA_AXES, point, strict=True))}
        erm = make_plan(data | {"method": "erm", "destroy": None, "destroy_size": None})
        data |= asdict(erm.source) if erm.source.frozen else {}  # Its table need not be looked at again.
        for variant in _variants(options, erm.source):
            plan = make_plan(data | variant)
            found.setdefault(folder_name(plan), plan)
            if len(found) > MAX_RUNS:
                raise InputError(f"the grid has over {MAX_RUNS:,} runs: list fewer values")
    return list(found.values())


def _values(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple | range) else () if given is None else [given]


def data_name(plan: Plan) -> str:
    source = plan.source
    if source.biased_features is None:
        return "features" if source.features else "text" if source.text else source.dataset
    return source.distribution or f"{source.biased_features} features at {source.correlation}"


def method_name(plan: Plan) -> str:
    settings = plan.settings
    if settings.destroy == "none":
        return str(settings.method)
    return f"{settings.method} + {settings.destroy}" + (
        f" {settings.destroy_size}" if settings.destroy_size else ""
    )


def folder_name(plan: Plan) -> Path:
    names = data_name(plan), method_name(plan).replace(" + ", "+"), f"seed {plan.settings.seed}"
    return Path(*(re.sub(r"[^\w.+]", "-", name) for name in names))


def summarize(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """A row for each data set and method. The deviation is the sample's, over the seeds."""
    runs: dict[tuple[str, str], dict[int, Outcome]] = {}
    for run in outcomes:
        runs.setdefault((data_name(run.plan), method_name(run.plan)), {})[run.plan.settings.seed] = run
    draws = {run: resample(run.hits) for run in outcomes if run.hits}
    rows = []
    for (data, name), seeds in runs.items():
        own, erm = list(seeds.values()), runs.get((data, "erm"), {})
        pairs = [(run, erm[seed]) for seed, run in seeds.items() if seed in erm]
        gains = [(run.accuracy["average"] or 0) - (plain.accuracy["average"] or 0) for run, plain in pairs]
        intervals = None
        if pairs and all(run in draws for run in (*own, *(plain for _, plain in pairs))):
            kinds = {"average": "average", "balanced": "balanced", worst_kind(own[0].accuracy): "worst"}
            intervals = {
                "accuracy": {
                    name: interval([draws[run][kind] for run in own]) for name, kind in kinds.items()
                },
                "gain_over_erm": {
                    name: interval([draws[run][kind] - draws[plain][kind] for run, plain in pairs])
                    for name, kind in kinds.items()
                },
            }
        options = own[0].plan.options()
        rows.append(
            {"data": data, "name": name}
            | {axis: options[axis] for axis in AXES if axis != "seed"}
            | {
                "seeds": list(seeds),
                "accuracy": {
                    kind: _spread([run.accuracy.get(kind) for run in own]) for kind in own[0].accuracy
                },
                "gain_over_erm": _spread(gains),
                "intervals": intervals,
                "biased_network": _spread([run.biased for run in own]),
                "held_out": _spread([run.held_out for run in own]),
            }
        )
    return rows


def _variants(options: Mapping[str, Any], source: DataSource) -> Iterator[dict[str, Any]]:
    usual = usual_destruction(source.defaults)
    destructions = options["destroy"] or tuple(dict.fromkeys(("none", usual)))
    if options["destroy_size"] and not any(map(takes_size, destructions)):
        raise InputError("--destroy-size is for patch-shuffle and center-occlusion: list one in --destroy")
    methods: Sequence[str] = ("lff", DEFAULT_METHOD)
    if source.frozen:
        methods = (*FROZEN_RIVALS, DEFAULT_METHOD) if usual != "none" and not source.text else FROZEN_RIVALS
    for method in ("erm", *(options["method"] or methods), "balanced"):
        for destroy in destructions:
            if destroy == "none" and find_method(method).needs_destruction:
                if len(destructions) > 1:
                    continue
                destroy = destroy if options["destroy"] else None
            for size in (takes_size(destroy) and options["destroy_size"]) or [None]:
                yield {"method": method, "destroy": destroy, "destroy_size": size}


def _spread(values: Sequence[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {
        "mean": statistics.fmean(known) if known else None,
        "deviation": statistics.stdev(known) if len(known) > 1 else None,
    }


def resample(hits: Hits) -> dict[str, Array]:
    """Three accuracies in each draw of the items. Splits of one size get the same draws, which pairs runs."""
    from scipy.sparse import csr_array

    items, random = len(hits.right), np.random.default_rng(0)
    codes, cells = np.unique(hits.cells.ravel(), return_inverse=True)
    places = cells, np.repeat(np.arange(items), hits.right[0].size)
    right, present = (
        csr_array((values.ravel(), places), shape=(len(codes), items))
        for values in (hits.right.astype(float), np.ones(hits.right.shape))
    )
    found: dict[str, list[Array]] = {"average": [], "balanced": [], "worst": []}
    for _ in range(DRAWS // _AT_ONCE):
        times = np.array(
            [np.bincount(random.integers(items, size=items), minlength=items) for _ in range(_AT_ONCE)]
        ).T
        good, total = right @ times, present @ times
        # A cell of which a draw has no item is left out of that draw.
        accuracy = np.ma.masked_array(good / total.clip(min=1), total == 0)[codes != NONE]
        found["average"].append(good.sum(axis=0) / total.sum(axis=0))
        found["balanced"].append(accuracy.mean(axis=0).filled(np.nan))
        found["worst"].append(accuracy.min(axis=0).filled(np.nan))
    return {kind: np.concatenate(parts) for kind, parts in found.items()}


def interval(draws: Sequence[Array]) -> list[float]:
    """The ends for the mean over the seeds, from each seed's draws."""
    return np.nanpercentile(np.mean(draws, axis=0), [2.5, 97.5]).tolist()


def write_plot(result: Mapping[str, Any], path: Path) -> None:
    """The accuracies over the level of bias, where the grid varies it, or else method by method."""
    rows, measured = result["rows"], f"{result['split']}, {result['weights']} weights"
    panels = []
    for level, other in (("correlation", "biased_features"), ("biased_features", "correlation")):
        for part in _grouped(rows, other).values():
            if len({row[level] for row in part}) > 2:
                fixed = f"{other.replace('_', ' ')} {part[0][other]}"
                panels.append(over_level(part, level, fixed, measured))
    by_data = _grouped(rows, "data").items()
    save(panels or [_by_method(part, name, measured) for name, part in by_data], path)


def over_level(rows: Sequence[Row], level: str, fixed: str, measured: str) -> Panel:
    methods = _grouped(rows, "name")
    legend = 0.2 * -(-len(methods) // 2)

    def draw(axes: Axes) -> None:
        styles = zip(cycle((GREY, RED, BLUE, AMBER, INK)), cycle("os^Dvx"), strict=False)
        for (name, points), (color, marker) in zip(methods.items(), styles, strict=False):
            points = sorted(points, key=lambda row: row[level])
            means, deviations = _figures(points, "average")
            levels = [row[level] for row in points]
            axes.errorbar(levels, means, deviations, color=color, marker=marker, markersize=4, label=name)
        axes.set(title=fixed, xlabel=_LEVELS[level], ylabel=f"{_ACCURACY}\n{measured}")
        as_percent(axes.yaxis)
        axes.grid(axis="y")
        legend_below(axes, 2)

    return Panel(draw, f"Average accuracy by {level}", 3.3 + legend, (1.05, 0.65 + legend, 0.2, 0.4))


def _by_method(rows: Sequence[Row], data: str, measured: str) -> Panel:
    names = [row["name"] for row in rows]

    def draw(axes: Axes) -> None:
        for kind, color, marker in (("average", BLUE, "o"), (worst_kind(rows[0]["accuracy"]), RED, "s")):
            label = kind.replace("_", " ").capitalize()
            means, deviations = _figures(rows, kind)
            if names[0] == "erm":
                axes.axvline(means[0], color=color, linewidth=0.8, linestyle="--")
            axes.errorbar(
                means, range(len(rows)), xerr=deviations, fmt=marker, color=color, markersize=5, label=label
            )
        axes.set_yticks(range(len(rows)), names)
        axes.set(title=data, xlabel=f"{_ACCURACY}\n{measured}", ylim=(len(rows) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:.1%}")
        axes.locator_params(axis="x", nbins=4)
        axes.grid(axis="x")
        legend_below(axes, 2)

    left = min(max(map(inches, names)) + 0.25, 3)
    return Panel(draw, f"Accuracy on {data}", 1.7 + 0.28 * len(rows), (left, 1.05, 0.3, 0.4))


def _figures(rows: Sequence[Row], kind: str) -> tuple[list[float], list[float]]:
    figures = [row["accuracy"][kind] for row in rows]
    return [figure["mean"] for figure in figures], [figure["deviation"] or 0 for figure in figures]


def _grouped(rows: Sequence[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups
