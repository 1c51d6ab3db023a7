"""From any command's JSON summary to its report: printed, as a page, or as the folder that `--out` names.

A report is built from the summary alone, so a stored summary gives the report that it gave when it was made.
"""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.migrations import current_summary
from rba.core.words import listed, plural
from rba.files.output import check_writable, earlier_summary, staged_folder, to_json
from rba.report import audit, calibration, comparison, datasets, numeric, serving
from rba.report.document import Document
from rba.report.privacy import HIDDEN_SENTENCE, hide_small, hiding_notice

if TYPE_CHECKING:
    from rba.report.terminal import Printed

SUMMARY_FILE, SWEEP_FILE, PROBABILITIES_FILE = "summary.json", "sweep.json", "probabilities.csv"
REPORT_FILE, SELECTION_FILE, PLOTS_FOLDER = "report.html", "selection.csv", "plots"

DOCUMENTS: Mapping[str, Callable[[Json], Document]] = {
    "rba-audit": audit.audit_document,
    "rba-summary": calibration.calibration_document,
    "rba-check": calibration.check_document,
    "rba-sweep": comparison.sweep_document,
    "rba-compare": comparison.comparison_document,
    "rba-bias": datasets.bias_document,
    "rba-balance": datasets.balance_document,
    "rba-mentions": datasets.mentions_document,
    "rba-apply": serving.apply_document,
    "rba-monitor": serving.monitor_document,
}
"""By a summary's `format`."""

PLOT_NAMES = (
    *("shares", "shares-holdout", "worst-labels", "dataset-bias", "convergence", "rates", "gaps"),
    *("joint", "magnitude", "prevalence", "sweep", "models", "monitor", "distributions", "exposure"),
)
"""Every plot that a command may save. Only these are removed from `plots/`, which may hold the user's too."""

MOST_FILES = 20


class Printable(ABC):
    """A result that shows the report of its summary in `print` and in a notebook."""

    @abstractmethod
    def to_dict(self) -> Json: ...

    def __rich__(self) -> Any:
        return terminal_report(self.to_dict())

    def __str__(self) -> str:
        from rba.report.terminal import render_text

        return render_text(self)

    def _repr_html_(self) -> str:
        return f'<pre style="line-height: 1.3">{escape(str(self))}</pre>'


class Reported(Printable):
    """A result that is also saved, as a folder with its summary and its page."""

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        plots: Literal["png", "svg"] | None = None,
        overwrite: bool = False,
        show_small: bool = False,
    ) -> None:
        """Write what `--out` writes, whole or not at all: the JSON summary, `report.html` and the rest.

        Args:
            folder: Where to write. It is made if need be.
            plots: Also save each plot under `plots/`, in this format.
            overwrite: Replace the results of an earlier run there.
            show_small: Let the page show the figures of groups of under five people, as the JSON does.
        """
        options: Json = {"plots": plots, "overwrite": overwrite, "show_small": show_small}
        with staged_results(Path(folder), self.to_dict(), inputs=self._read(), **options) as stage:
            self._write_beside(stage, show_small=show_small)

    def _read(self) -> Sequence[Path]:
        """The files that this result was made from, which it must never replace."""
        return ()

    def _write_beside(self, stage: Path, *, show_small: bool) -> None:
        """Write the files that go with the summary and the page."""


def terminal_report(
    summary: Mapping[str, Any], *, verbose: bool = False, folder: Path | None = None
) -> Printed:
    """What a command prints: a first screen, or with `verbose` everything. `folder` is where it was saved."""
    from rba.report.terminal import Printed

    saved = {} if folder is None else {"folder": str(folder)}
    return Printed(document_of({**summary, **saved}), verbose=verbose)


def render_report(summary: Mapping[str, Any], *, show_small: bool = False) -> str:
    """The page. Unless `show_small`, it hides the figures that would give a person's decision away."""
    from rba.report.page import render_page

    written = summary.get("provenance") or stamp()
    footer = f"Written by rba {written['version']} on {written['date']}."
    return render_page(document_of({**summary, "folder": ""}, show_small=show_small), footer)


def document_of(summary: Mapping[str, Any], *, show_small: bool = True) -> Document:
    """A `folder` among the summary's keys says where its files are, as the reader of the report sees it."""
    from rba.files.jsonfile import check_format

    if (kind := summary.get("format", "")) not in DOCUMENTS:
        raise InputError(f"there is no report for the format {kind!r}, only for {', '.join(DOCUMENTS)}")
    whole = current_summary(check_format(summary, kind, 1, "the summary"))
    build = DOCUMENTS[kind]
    if output := numeric.KINDS.get(whole.get("before", whole).get("basis")):
        build = {"rba-audit": output.audit_document, "rba-summary": output.calibration_document}[kind]
    shown = whole if show_small else hide_small(whole)
    document = build(shown)
    return replace(
        document,
        hidden=hiding_notice(shown),
        cautions=[each for each in dict.fromkeys(document.cautions) if each != HIDDEN_SENTENCE],
        notes=whole.get("notes", ()),
        record=[*document.record, *_record(whole)],
    )


def write_report(
    summary: Mapping[str, Any], folder: Path, *, plots: str | None = None, show_small: bool = False
) -> None:
    """Write `report.html` in `folder`, and with `plots` as "png" or "svg" each plot in `plots/` too."""
    from rba.report.canvas import save

    if plots not in (None, "png", "svg"):
        raise InputError(f"plots can be saved as png or svg, not {plots!r}")
    page = render_report(summary, show_small=show_small)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / REPORT_FILE).write_text(page, encoding="utf-8")
    for figure in document_of(summary, show_small=show_small).figures() if plots else ():
        (folder / PLOTS_FOLDER).mkdir(exist_ok=True)
        save(figure.panels(), folder / PLOTS_FOLDER / f"{figure.name}.{plots}")


def check_results(
    folder: Path, kind: str, names: Sequence[str] = (), *, overwrite: bool, inputs: Sequence[Path] = ()
) -> None:
    """Refuse before the work what `staged_results` would after it. `kind` is the summary's format."""
    _today()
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
        write_report(summary, stage, plots=plots, show_small=show_small)
        yield stage


def stamp() -> Json:
    """Which version writes a report, and on which day."""
    from importlib.metadata import version

    return {"version": version("rba-fairness"), "date": _today()}


def _today() -> str:
    """In UTC. SOURCE_DATE_EPOCH overrides it, as it does for reproducible builds."""
    given = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return datetime.fromtimestamp(int(given) if given else time.time(), UTC).date().isoformat()
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"SOURCE_DATE_EPOCH is {given!r}, which is no date: give seconds since 1970, or unset it"
        ) from None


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
    if earlier.get("selection"):
        paths.append(folder / SELECTION_FILE)
    return [path for path in paths if path.is_file()]


def _record(summary: Json) -> Iterator[tuple[str, str]]:
    """The settings that the figures depend on, defaults included, and the command with its files."""
    given = dict(summary.get("constraints") or {})
    if required := given.pop("require", None):
        given = required | given | {"margin": None}
    given |= {key: summary.get(key) for key in ("against", "objective", "mode", "solver")}
    stated = {
        name: value for name, value in given.items() if value not in (None, [], ()) and value is not False
    }
    if stated:
        yield "Settings", "; ".join(f"{name} {_setting(value)}" for name, value in stated.items())
    if not (provenance := summary.get("provenance")):
        return
    yield "Version and date", f"rba {provenance['version']}, {provenance['date']}"
    yield "Command", provenance["command"]
    for file in provenance["inputs"][:MOST_FILES]:
        size = plural(file["bytes"] or 0, "byte")
        digest = f"{size}, SHA-256 {file['sha256']}" if file["sha256"] else "a stream, with no digest"
        yield "Input", f"{file['path']}, {digest}"
    if (rest := len(provenance["inputs"]) - MOST_FILES) > 0:
        yield "Input", f"The JSON lists {plural(rest, 'more file')}."


def _setting(value: Any) -> str:
    if isinstance(value, dict):
        return listed([f"{label}={_setting(each)}" for label, each in value.items()], 20)
    return listed(list(map(_setting, value)), 20) if isinstance(value, list | tuple) else str(value)
