"""Each figure and table of "Towards Real World Debiasing", from its data sets or from a grid of runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from did.comparison import describe_grid, over_level, plans, run_grid
from did.data.benchmarks import CLASSES, DIGITS, DISTRIBUTIONS
from did.data.images import to_float
from did.data.source import choose_source
from did.data.tables import find_column, read_splits
from did.settings import Plan
from did.training.folder import RunFolder
from did.training.plots import COLUMNS, sheet, weight_lines
from did.training.supervisor import Progress
from did.transforms import pixel_shuffle
from rba import metrics
from rba.core.counts import Counts
from rba.core.defaults import BIAS_THRESHOLD
from rba.core.errors import InputError
from rba.core.names import key
from rba.files.output import check_writable, staged_folder, to_json
from rba.files.writers import write_csv
from rba.inputs.reader import read_table
from rba.inputs.rows import read_reference
from rba.nn.extraction import Extractor
from rba.report.canvas import AMBER, BLUE, GREY, INK, RED, Panel, as_percent, inches, legend_below, save

MNIST, CIFAR, SMALL = "colored-mnist", "corrupted-cifar10", "colored-digits"
BASELINES = ("lff", "lff-be", "disent", "disent-be")
BIASED = ("lmlp", "hmlp", "hmhp")
SEEDS = (0, 1, 2)
QUICK_STEPS = 300
YOUNG = 26
"""German credit's ages are cut here. The paper names no cut."""
TITLES = {
    "coco": "COCO",
    "compas": "COMPAS",
    "celeba": "CelebA",
    "waterbirds": "Waterbirds",
    "adult": "Adult",
    "german": "German credit",
    MNIST: "Colored MNIST",
    CIFAR: "Corrupted CIFAR-10",
    SMALL: "Coloured digits",
}

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Exhibit:
    """The numbers of a figure or table, and a figure's panels."""

    rows: Rows
    panels: Sequence[Panel] = ()


@dataclass
class Study:
    """Where the data is, and how long to train. `files` are by the names of `TITLES`.

    A `quick` study takes one seed, the small networks and `steps`. With `small`, the digits that need no
    download stand in for both benchmarks.
    """

    out: Path
    files: Mapping[str, Path]
    extractor: Extractor
    quick: bool = False
    steps: int = QUICK_STEPS
    small: bool = False
    progress: Callable[[str], Progress | None] | None = None
    notes: list[str] = field(default_factory=list)

    def benchmarks(self, *wanted: str) -> Sequence[str]:
        return [SMALL] if self.small else wanted

    def runs(self, dataset: str, *, erm: bool = True, **axes: Any) -> list[Plan]:
        settings: dict[str, Any] = {"preset": "paper", "seed": SEEDS}
        if self.quick:
            settings = {"steps": self.steps, "weights": "last", "dev_share": 0.0}
        grid = plans({"dataset": dataset, "data": self.files.get(dataset), **settings, **axes})
        return [
            plan for plan in grid if plan.settings.method not in ("balanced", "balanced" if erm else "erm")
        ]

    def train(self, runs: Sequence[Plan]) -> list[Any]:
        """Exhibits share their runs, which are trained once."""
        folder = self.out / (f"quick-{self.steps}" if self.quick else "runs") / runs[0].source.dataset
        return list(run_grid(runs, folder, self.extractor, progress=self.progress, plots=False))

    def grid(self, runs: Sequence[Plan]) -> Rows:
        result = describe_grid(self.train(runs), "test")
        self.notes += result["notes"][: result["diverged"]]
        return result["rows"]

    def counts(self, *names: str) -> dict[str, Counts]:
        """The target-by-attribute counts of those of these real data sets that were given."""
        missing = [name for name in names if name not in self.files]
        options = ", ".join(f"--{name}" for name in missing)
        if len(missing) == len(names):
            raise InputError(
                f"this figure shows real data sets, which are not downloaded: name some with {options}"
            )
        if missing:
            self.notes.append(f"Left out {', '.join(TITLES[name] for name in missing)}: add {options}.")
        return {TITLES[name]: _READERS[name](self.files[name]) for name in names if name in self.files}


def reproduce(name: str, study: Study, *, overwrite: bool = False) -> dict[str, Any]:
    """Write an exhibit's numbers as CSV and JSON, and a figure as PNG. A quick one is named and titled so."""
    caption, trains, make = EXHIBITS[name]
    quick = (study.quick and trains) or (study.small and name == "figure3")
    stem = f"{name}-quick" if quick else name
    check_writable(
        [study.out / f"{stem}.{kind}" for kind in ("csv", "json", "png")],
        overwrite=overwrite,
        inputs=study.files.values(),
    )
    exhibit = make(study)
    if quick:
        digits = ", and 8 x 8 digits in place of the paper's images" * study.small
        study.notes.insert(
            0, f"Quick setting, not the paper's: one seed, small networks, {study.steps:,} steps{digits}."
        )
    result = {"format": "did-paper", "format_version": 1, "name": name, "caption": caption}
    result |= {"setting": "quick" if quick else "paper", "rows": exhibit.rows, "notes": study.notes}
    result["files"] = [f"{stem}.{kind}" for kind in ("png", "csv", "json")[not exhibit.panels :]]
    if study.extractor.device.is_main:
        with staged_folder(study.out, overwrite=overwrite) as stage:
            write_csv(
                stage / f"{stem}.csv",
                {column: [row[column] for row in exhibit.rows] for column in exhibit.rows[0]},
            )
            (stage / f"{stem}.json").write_text(to_json(result), encoding="utf-8")
            if exhibit.panels:
                save([_marked(panel) if quick else panel for panel in exhibit.panels], stage / f"{stem}.png")
    return result


def _marked(panel: Panel) -> Panel:
    def draw(axes: Axes) -> None:
        panel.draw(axes)
        assert axes.figure is not None
        axes.figure.text(
            0.98, 0.995, "Quick setting, not the paper's", color=RED, size=7, ha="right", va="top"
        )

    return replace(panel, draw=draw)


# The data sets: Figures 1, 2, 6 and 7, and Table 4.


def _crossed(
    path: Path, target: Sequence[str], attribute: Sequence[str], values: Mapping[str, str] = {}
) -> Counts:
    """Two columns of a table's training rows, by the first name that each has. `count` weighs a row."""
    table = read_table(path, expect=[target[0], *attribute], row_names=True)
    rows, columns = (
        table.names(find_column(table, None, each) or table.require(each[0])) for each in (target, attribute)
    )
    known, cells = (rows.codes >= 0) & (columns.codes >= 0), np.zeros((len(rows.values), len(columns.values)))
    weights = table.counts("count") if table.find("count") else np.ones(len(table))
    if (splits := read_splits(table, None)) is not None:
        known &= splits == 0
    np.add.at(cells, (rows.codes[known], columns.codes[known]), weights[known])
    labels, groups = (
        [f"{values[name]}{column[0]}" if name in values else name for name in names.values]
        for names, column in ((rows, target), (columns, attribute))
    )
    return Counts(labels, groups, cells)


def _uci(path: Path, width: int, attribute: int, name: Callable[[Any], str] = str) -> Counts:
    """A UCI file, which has no header and its target last."""
    table = read_table(path, header=[f"column {at + 1}" for at in range(width)])
    targets = [text.strip(" .") for text in table.text(table.columns[-1]).to_pylist()]
    column = table.columns[attribute]
    cells = table.numbers(column) if table.is_numeric(column) else table.text(column).to_pylist()
    (labels, rows), (groups, columns) = (
        np.unique(each, return_inverse=True) for each in (targets, [name(cell).strip() for cell in cells])
    )
    counts = np.zeros((len(labels), len(groups)))
    np.add.at(counts, (rows, columns), 1)
    return Counts(labels.tolist(), groups.tolist(), counts)


def _coco(path: Path) -> Counts:
    """Gender against the presence of a skateboard."""
    counts = read_reference(path).counts
    if counts is None or "skateboard" not in (names := list(map(key, counts.labels))):
        raise InputError(
            f"{path} has no counts of the label skateboard: name the train.csv that vsrl score writes for "
            "COCO"
        )
    present = counts.table[names.index("skateboard")]
    return Counts(
        counts.groups, ["no skateboard", "skateboard"], np.c_[counts.group_items - present, present]
    )


def _german(path: Path) -> Counts:
    counts = _uci(path, 21, 12, lambda age: f"under {YOUNG}" if age < YOUNG else f"{YOUNG} and over")
    return Counts(
        [{"1": "good", "2": "bad"}.get(name, name) for name in counts.labels], counts.groups, counts.table
    )


_READERS: dict[str, Callable[[Path], Counts]] = {
    "coco": _coco,
    "compas": partial(_crossed, target=["score_text"], attribute=["race"]),
    "celeba": partial(_crossed, target=["Heavy_Makeup"], attribute=["Male"], values={"1": "", "-1": "not "}),
    "waterbirds": partial(_crossed, target=["bird", "y"], attribute=["place"]),
    "adult": partial(_uci, width=15, attribute=9),
    "german": _german,
}


def _synthetic(distribution: str) -> Counts:
    return Counts(DIGITS, DIGITS, DISTRIBUTIONS[distribution].joint())


def _joint(data: Mapping[str, Counts]) -> Exhibit:
    rows = [
        {
            "data": title,
            "target": label,
            "attribute": value,
            "share": float(counts.table[i, j] / counts.table.sum()),
        }
        for title, counts in data.items()
        for i, label in enumerate(counts.labels)
        for j, value in enumerate(counts.groups)
    ]
    return Exhibit(rows, [_heat_map(title, counts) for title, counts in data.items()])


def _heat_map(title: str, counts: Counts) -> Panel:
    shares, slanted = counts.table / counts.table.sum(), sum(map(inches, counts.groups)) > 3

    def draw(axes: Axes) -> None:
        # The square root keeps small shares apart from none.
        axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, vmin=0), aspect="auto")
        for (row, column), share in np.ndenumerate(shares):
            color = "white" if share > 0.35 * shares.max() else INK
            axes.text(
                column,
                row,
                f"{100 * share:.2g}",
                color=color,
                ha="center",
                va="center",
                size=6 if shares.size > 30 else 9,
            )
        axes.set_xticks(
            range(len(counts.groups)),
            counts.groups,
            rotation=30 * slanted,
            ha="right" if slanted else "center",
        )
        axes.set_yticks(range(len(counts.labels)), counts.labels)
        axes.set(title=f"{title}, % of items", xlabel="Spurious attribute", ylabel="Target")

    left = max(map(inches, counts.labels)) + 0.6
    return Panel(draw, f"The joint distribution of {title}", 4, (left, 1.15 if slanted else 0.6, 0.15, 0.4))


def _figure1(study: Study) -> Exhibit:
    real, diagonal = list(study.counts("coco", "compas").items()), _synthetic("hmhp")
    return _joint(dict([(TITLES[MNIST], diagonal), *real[:1], (TITLES[CIFAR], diagonal), *real[1:]]))


def _figure2(study: Study) -> Exhibit:
    data = {"MNIST, CIFAR-10": _synthetic("hmhp")}
    data |= study.counts("celeba", "waterbirds", "coco", "compas", "adult", "german")
    nats = {title: metrics.magnitude(counts.table) for title, counts in data.items()}
    rows = [
        {
            "data": title,
            "largest magnitude": float(np.nanmax(nats[title]))
            if np.isfinite(np.nanmax(nats[title]))
            else None,
        }
        | {f"prevalence at {BIAS_THRESHOLD}": metrics.prevalence(counts.table, BIAS_THRESHOLD)}
        for title, counts in data.items()
    ]
    styles = list(
        zip((INK, GREY, AMBER, BLUE, RED, BLUE, RED), ("-", "--", "-.", "-", "-", ":", ":"), strict=True)
    )

    def magnitudes(axes: Axes) -> None:
        for place, (values, (color, _)) in enumerate(zip(nats.values(), styles, strict=False)):
            axes.plot(values, [place] * len(values), "o", color=color, alpha=0.7, markersize=5, clip_on=False)
        axes.set_yticks(range(len(data)), list(data))
        axes.set(
            title="(a) Bias magnitude",
            xlabel="Nats, for each attribute value",
            xlim=(0, None),
            ylim=(len(data) - 0.5, -0.5),
        )
        axes.grid(axis="x")

    def prevalences(axes: Axes) -> None:
        thresholds = np.geomspace(0.01, 4, 300)
        for (title, counts), (color, line) in zip(data.items(), styles, strict=False):
            shares = [metrics.prevalence(counts.table, threshold) for threshold in thresholds]
            axes.plot(thresholds, shares, line, color=color, label=title, linewidth=1.4)
        axes.set(title="(b) Bias prevalence", xlabel="Threshold, in nats", xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        as_percent(axes.yaxis)
        axes.grid(axis="y")
        legend_below(axes, 3)

    panels = [
        Panel(magnitudes, "Magnitudes", 4, (1.4, 1.2, 0.2, 0.4)),
        Panel(prevalences, "Prevalences", 4, (0.7, 1.2, 0.2, 0.4)),
    ]
    return Exhibit(rows, panels)


def _table4(study: Study) -> Exhibit:
    return Exhibit(
        [
            {
                "distribution": name,
                "classes": CLASSES,
                "biased features": each.features,
                "correlation": each.correlation,
            }
            for name, each in DISTRIBUTIONS.items()
        ]
    )


def _figure3(study: Study) -> Exhibit:
    """The paper's is a drawing. This shows the same idea on real items."""
    (dataset,) = study.benchmarks(MNIST)
    data = choose_source(dataset=dataset, data=study.files.get(dataset), distribution="hmlp").read()
    train, kinds = data.split("train"), ("aligned", "conflicting", "neutral")
    assert data.kinds is not None
    members = {kind: np.flatnonzero(data.kinds[train.labels, train.attributes] == kind) for kind in kinds}
    shown = [torch.from_numpy(rows[:COLUMNS]) for rows in members.values()]
    images = [to_float(batch).cpu() for batch in train.images.read(shown, study.extractor.device, None)]
    panels = [
        sheet("(a) Intact: the digit shows", kinds, images),
        sheet("(b) Destroyed: only the colour", kinds, list(map(pixel_shuffle, images))),
    ]
    return Exhibit([{"kind": kind, "items": len(rows)} for kind, rows in members.items()], panels)


# The experiments: Figures 4 and 5, and the other tables.


def _figure4(study: Study) -> Exhibit:
    rows, panels = [], []
    datasets = study.benchmarks(MNIST, CIFAR)

    def logs(dataset: str, method: str) -> dict[str, Any]:
        """The first seed's, without and with DiD."""
        found = {}
        for plan, folder, *_ in study.train(study.runs(dataset, erm=False, method=method, seed=0)):
            name = method + " + DiD" * (plan.settings.destroy != "none")
            found[name] = log = _log(folder)
            means = {kind: _last(log, f"weight_{kind}") for kind in ("aligned", "conflicting", "neutral")}
            rows.append({"data": dataset, "method": name, **means})
        return found

    logs_of = {(datasets[0], "disent"): logs(datasets[0], "disent")} | {
        (name, "lff"): logs(name, "lff") for name in datasets
    }
    for method in ("disent", "lff"):
        log = logs_of[datasets[0], method][method]
        lines = {kind: (log, kind) for kind in ("aligned", "conflicting", "neutral")}
        panels.append(weight_lines(f"{method} on {TITLES[datasets[0]]}", lines))
    for dataset in datasets:
        lines = {name: (log, "neutral") for name, log in logs_of[dataset, "lff"].items()}
        panels.append(weight_lines(f"Neutral images, {TITLES[dataset]}", lines))
    return Exhibit(rows, panels)


def _log(folder: RunFolder) -> Rows:
    table = read_table(folder.path / "log.csv")
    columns = {name: table.numbers(name, empty=np.nan) for name in table.columns}
    return [
        {name: float(cells[row]) for name, cells in columns.items() if np.isfinite(cells[row])}
        for row in range(len(table))
    ]


def _last(log: Rows, column: str) -> float | None:
    """The mean over the last fifth of the run."""
    values = [row[column] for row in log[-max(len(log) // 5, 1) :] if column in row]
    return float(np.mean(values)) if values else None


def _figure5(study: Study) -> Exhibit:
    (dataset,) = study.benchmarks(MNIST)
    sweeps: dict[str, tuple[str, dict[str, Any]]] = {
        "correlation": (
            "10 biased features",
            {"biased_features": 10, "correlation": (0.1, 0.3, 0.5, 0.7, 0.9, 0.98)},
        ),
        "biased_features": ("Correlation 0.98", {"biased_features": (1, 3, 5, 7, 10)}),
    }
    rows, panels = [], []
    for level, (title, axes) in sweeps.items():
        grid = study.grid(study.runs(dataset, method="lff", **axes))
        panels.append(over_level(grid, level, title, "test, last weights"))
        rows += [{name: row[name] for name in sweeps} | _accuracies(row, ["average"]) for row in grid]
    return Exhibit(rows, panels)


def _accuracies(row: Mapping[str, Any], kinds: Sequence[str]) -> dict[str, Any]:
    figures = {"method": row["name"]}
    for kind in kinds:
        figures |= {
            kind: row["accuracy"][kind]["mean"],
            f"{kind} deviation": row["accuracy"][kind]["deviation"],
        }
    return figures


def _results(
    study: Study, datasets: Sequence[str], distributions: Sequence[str], kinds: Sequence[str]
) -> Exhibit:
    return Exhibit(
        [
            {"data": dataset, "distribution": row["distribution"], **_accuracies(row, kinds)}
            for dataset in study.benchmarks(*datasets)
            for row in study.grid(study.runs(dataset, method=BASELINES, distribution=distributions))
        ]
    )


def _table3(study: Study) -> Exhibit:
    (dataset,) = study.benchmarks(CIFAR)
    sizes = {
        "none": (),
        "pixel-shuffle": (),
        "patch-shuffle": (2, 4, 8, 16),
        "center-occlusion": (8, 16, 24, 32),
    }
    runs = []
    for destroy, listed in sizes.items():
        listed = tuple(size // 4 for size in listed if size >= 4) if study.small else listed
        runs += study.runs(dataset, erm=False, method="lff", destroy=destroy, destroy_size=listed)
    return Exhibit([_accuracies(row, ["conflicting", "average"]) for row in study.grid(runs)])


_ALL_KINDS = ("aligned", "conflicting", "neutral", "average")
EXHIBITS: dict[str, tuple[str, bool, Callable[[Study], Exhibit]]] = {
    "figure1": ("Joint distributions of the benchmarks, COCO and COMPAS", False, _figure1),
    "figure2": ("Bias magnitude and prevalence of benchmarks and real data", False, _figure2),
    "figure3": ("What the biased network sees, without and with DiD", False, _figure3),
    "figure4": ("The mean weight of each kind of training image", True, _figure4),
    "figure5": ("Accuracy by bias magnitude and by prevalence", True, _figure5),
    "figure6": (
        "Joint distributions of CelebA, Waterbirds, Adult and German credit",
        False,
        lambda study: _joint(study.counts("celeba", "waterbirds", "adult", "german")),
    ),
    "figure7": (
        "Joint distributions of LMLP, HMLP and HMHP",
        False,
        lambda study: _joint({name.upper(): _synthetic(name) for name in BIASED}),
    ),
    "table1": (
        "Accuracy of four methods, without and with DiD",
        True,
        lambda study: _results(study, (MNIST, CIFAR), BIASED, ("conflicting", "average")),
    ),
    "table2": (
        "The same on unbiased data",
        True,
        lambda study: _results(study, (MNIST, CIFAR), ["unbiased"], ["average"]),
    ),
    "table3": ("LfF with each destruction, on Corrupted CIFAR-10", True, _table3),
    "table4": ("The biased distributions", False, _table4),
    "table5": (
        "Every accuracy on Colored MNIST",
        True,
        lambda study: _results(study, [MNIST], BIASED, _ALL_KINDS),
    ),
    "table6": (
        "Every accuracy on Corrupted CIFAR-10",
        True,
        lambda study: _results(study, [CIFAR], BIASED, _ALL_KINDS),
    ),
}
"""By name: the caption, whether it trains, and how it is made."""
