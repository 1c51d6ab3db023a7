"""The folder that `--out` names: a command's summary, its report, and any files of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rba.core.json_values import Json
from rba.files.output import check_writable, earlier_summary, staged_folder, to_json
from rba.report.page import PLOTS_FOLDER, REPORT_FILE, write_report
from rba.report.stamp import today

SUMMARY_FILE, SWEEP_FILE, PROBABILITIES_FILE = "summary.json", "sweep.json", "probabilities.csv"

PLOT_NAMES = (
    *("shares", "shares-holdout", "worst-labels", "dataset-bias", "convergence", "rates", "gaps"),
    *("joint", "magnitude", "prevalence", "sweep", "models", "monitor"),
)
"""Every plot that a command may save. Only these are removed from `plots/`, which may hold the user's too."""


def check_results(
    folder: Path, kind: str, names: Sequence[str] = (), *, overwrite: bool, inputs: Sequence[Path] = ()
) -> None:
    """Refuse before the work what `staged_results` would after it. `kind` is the summary's format."""
    today()
    paths = [folder / name for name in (*names, _summary_file(kind), REPORT_FILE)]
    check_writable([*paths, *_stale(folder, kind)], overwrite=overwrite, inputs=inputs)


@contextmanager
def staged_results(
    folder: Path,
    summary: Json,
    *,
    plots: str | None,
    overwrite: bool,
    inputs: Sequence[Path] = (),
    show_small: bool = False,
) -> Iterator[Path]:
    """Yield a stage that holds the summary and report. With what is added, it replaces an earlier run."""
    stale = _stale(folder, summary["format"])
    with staged_folder(folder, overwrite=overwrite, inputs=inputs, stale=stale) as stage:
        (stage / _summary_file(summary["format"])).write_text(to_json(summary), encoding="utf-8")
        write_report(summary, stage, plots=plots)
        yield stage


def _summary_file(kind: str) -> str:
    return SWEEP_FILE if kind == "rba-sweep" else SUMMARY_FILE


def _stale(folder: Path, kind: str) -> list[Path]:
    """What an earlier run of this command wrote, and another may not."""
    earlier = earlier_summary(folder, kind)
    if earlier is None:
        return []
    paths = [folder / PLOTS_FOLDER / f"{name}.{end}" for name in PLOT_NAMES for end in ("png", "svg")]
    if earlier.get("mode") == "distribution":
        paths.append(folder / PROBABILITIES_FILE)
    return [path for path in paths if path.is_file()]
