"""A corpus from its files: `train.*` is the reference, and `NAME.*` or the folder `NAME` holds the scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rba.core.cautions import Doubt
from rba.core.errors import InputError
from rba.core.names import listing, quoted
from rba.core.reference import Reference
from rba.inputs.corpus import Corpus, Part
from rba.inputs.markers import looks_missing
from rba.inputs.options import ReadOptions
from rba.inputs.reading import TableSource, is_path
from rba.inputs.rows import no_shared_label, read_reference
from rba.inputs.scores import Scores, holds_chains, read_scores, stream_scores, survey_scores
from rba.inputs.shards import SUFFIXES, data_name, is_data_file
from rba.inputs.survey import needs_survey

REFERENCE_SPLIT = "train"

_DEFAULTS = ReadOptions()


def has_split(folder: Path, split: str) -> bool:
    return folder.is_dir() and any(_split_of(path) == split for path in folder.iterdir())


def find_split(folder: Path | str, split: str) -> Path:
    """The one file, or folder of shards, that holds a split."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(
            f"{folder}: is not a folder: name one with --data, or files with --reference and --scores"
        )
    splits = {path: name for path in sorted(folder.iterdir()) if (name := _split_of(path))}
    found = [path for path, name in splits.items() if name == split]
    # A workbook or a download often lies beside its plain copy.
    found = [
        path for path in found if path.name.lower().removesuffix(".gz").endswith((*SUFFIXES, split.lower()))
    ] or found
    if len(found) > 1:
        option = "--reference" if split == REFERENCE_SPLIT else "--scores"
        raise InputError(
            f"{folder}: {listing(path.name for path in found)} all match {split!r}: remove one, or name the "
            f"right one with {option}"
        )
    if not found:
        way_out = "name the reference with --reference" if split == REFERENCE_SPLIT else "choose with --split"
        raise InputError(
            f"{folder}: has no {split}.* ({', '.join(SUFFIXES[:5])}), only the splits "
            f"{listing(dict.fromkeys(splits.values()))}: add it, or {way_out}"
        )
    return found[0]


def read_corpus(
    reference: TableSource | Reference | None,
    scores: TableSource,
    options: ReadOptions = _DEFAULTS,
    *,
    name: str | None = None,
    notes: Sequence[str] = (),
) -> Corpus:
    """The reference, and the scores aligned to it by name. Without one, a blank one of their groups."""
    found, source = list(notes), scores
    if reference is not None and not isinstance(reference, Reference):
        reference = read_reference(reference, replace(options, tokens=holds_chains(scores)), found)
    if reference is None or needs_survey(reference, options):
        source, reference = survey_scores(scores, reference, options)
    read = read_scores(source, reference.labels, reference.groups, options)
    return _corpus(reference, read, scores, name, found, options)


def stream_corpus(
    reference: Reference | None,
    scores: TableSource,
    options: ReadOptions = _DEFAULTS,
    *,
    name: str | None = None,
    notes: list[str] | None = None,
) -> tuple[Corpus, Iterator[Part]]:
    """A corpus without `parts`, and one pass over them. By its end `notes` covers the later rows too."""
    found = [] if notes is None else notes
    source = scores
    if reference is None or needs_survey(reference, options):
        source, reference = survey_scores(scores, reference, options)
    read, parts = stream_scores(source, reference.labels, reference.groups, options)

    def stream() -> Iterator[Part]:
        yield from parts
        found.extend([note for note in read.notes if note not in found])

    return replace(_corpus(reference, read, scores, name, found, options), parts=()), stream()


def _corpus(
    reference: Reference,
    scores: Scores,
    source: TableSource,
    name: str | None,
    notes: list[str],
    options: ReadOptions,
) -> Corpus:
    where = str(source) if is_path(source) else "scores"
    if reference.labels and set(scores.labels).isdisjoint(reference.labels):
        raise no_shared_label(where, scores.labels, reference.labels)
    notes.extend([note for note in scores.notes if note not in notes])
    # Only a first shard's notes are known, and a marker may stand in a later one.
    for group in filter(looks_missing, reference.groups if reference.is_blank else ()):
        if not any(isinstance(note, Doubt) and quoted(group) in note for note in notes):
            cause = f"counts as a group: if it marks a missing value, pass --missing {quoted(group)}"
            notes.append(Doubt(f"{where}: {quoted(group)} {cause}", "missing_marker"))
    counts = reference.counts
    if scores.maybe_independent and counts and (counts.table.sum(axis=0) > 1.001 * counts.group_items).any():
        notes.append(
            f"{where}: each item gets one label, but the reference has sets: is --multi-label missing?"
        )
    return Corpus(
        name or where,
        reference,
        scores.parts,
        tuple(notes),
        scores.score_kind,
        scores.thresholds,
        scores.positive,
        options,
        options.blind,
        sampled=options.weight is not None,
    )


def _split_of(path: Path) -> str | None:
    if is_data_file(path):
        return data_name(path)
    return path.name if path.is_dir() and path.name[0] not in "._" else None
