"""The splits of a corpus: where they lie, and their scores from a file, a folder of shards or memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from rba.core import limits
from rba.core.cautions import Doubt
from rba.core.defaults import REFERENCE_SPLIT
from rba.core.errors import InputError
from rba.core.names import file_name, listing, quoted
from rba.core.reference import Reference
from rba.files.shards import SUFFIXES, Shard, data_name, is_data_file
from rba.inputs import ids, kinds, roles
from rba.inputs.corpus import Corpus, Held, Part
from rba.inputs.detection import refuse_reversed
from rba.inputs.groups import looks_missing
from rba.inputs.layout import Layout, Target
from rba.inputs.options import ReadOptions
from rba.inputs.reader import (
    EmptyTable,
    TableSource,
    concatenate,
    is_path,
    name_of,
    read_batches,
    read_table,
    table_shards,
)
from rba.inputs.roles import no_weight
from rba.inputs.rows import no_shared_label, read_reference
from rba.inputs.schema import Schema
from rba.inputs.score_arrays import ArrayTable, ScoreArrays, holds_chains, is_npz
from rba.inputs.score_candidates import ScoreCandidates, holds_candidates, may_hold_candidates
from rba.inputs.score_columns import ScoreColumns
from rba.inputs.table import Table

OWN_REFERENCE = "reference-"
"""Starts the name of a file that is one split's reference, in place of the training data."""

_DEFAULTS = ReadOptions()


def find_reference(folder: Path, split: str) -> Path | None:
    """The split's own reference if it has one, or else the training data, if that is there."""
    splits = set(map(_split_of, folder.iterdir())) if folder.is_dir() else set()
    found = [name for name in (OWN_REFERENCE + split, REFERENCE_SPLIT) if name in splits]
    return find_split(folder, found[0]) if found else None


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
    plain = (*SUFFIXES, split.lower())
    found = [path for path in found if path.name.lower().removesuffix(".gz").endswith(plain)] or found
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


def _split_of(path: Path) -> str | None:
    if is_data_file(path):
        return data_name(path)
    return path.name if path.is_dir() and path.name[0] not in "._" else None


def read_corpus(
    reference: TableSource | Reference | None,
    scores: TableSource,
    options: ReadOptions = _DEFAULTS,
    *,
    name: str | None = None,
    notes: Sequence[str] = (),
) -> Corpus:
    """The reference, and the scores aligned to it by name. Without one, a blank one of their groups."""
    found = list(notes)
    if reference is not None and not isinstance(reference, Reference):
        reference = read_reference(reference, replace(options, tokens=holds_chains(scores)), found)
    source, reference = _surveyed(scores, reference, options)
    split = read_scores(source, Target(reference.labels, reference.groups, options))
    corpus = _corpus(reference, split, name or name_of(scores, "scores"), found)
    return replace(corpus, source=str(Path(str(scores)).absolute()) if is_path(scores) else None)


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
    source, reference = _surveyed(scores, reference, options)
    split, parts = stream_scores(source, Target(reference.labels, reference.groups, options))
    corpus = _corpus(reference, split, name or name_of(scores, "scores"), found)
    first = list(split.notes)

    def stream() -> Iterator[Part]:
        yield from parts
        # A note that counts rows has changed since the first batch.
        found[:] = dict.fromkeys([*(note for note in found if note not in first), *split.notes])

    found[:] = corpus.notes
    others = tuple(note for note in corpus.notes if note not in first)
    return replace(corpus, parts=(), notes=others), stream()


@dataclass(frozen=True, eq=False)
class ReadScores:
    """A corpus without its reference. While it is streamed, `notes` may grow."""

    parts: Sequence[Callable[[], Part]]
    layout: Layout
    source: str
    notes: list[str]


def _corpus(reference: Reference, split: ReadScores, name: str, notes: list[str]) -> Corpus:
    layout, options = split.layout, split.layout.target.options
    assert layout.scale is not None
    if reference.labels and set(layout.labels).isdisjoint(reference.labels):
        raise no_shared_label(split.source, layout.labels, reference.labels)
    notes = list(dict.fromkeys([*notes, *split.notes]))
    # Only a first shard's notes are known, and a marker may stand in a later one.
    for group in filter(looks_missing, reference.groups if reference.is_blank else ()):
        if not any(isinstance(note, Doubt) and quoted(group) in note for note in notes):
            cause = f"counts as a group: if it marks a missing value, pass --missing {quoted(group)}"
            notes.append(Doubt(f"{split.source}: {quoted(group)} {cause}", "missing_marker"))
    schema, counts = Schema.of(layout.scale, layout.labels, reference.groups, options), reference.counts
    columns = layout.columns if isinstance(layout, ScoreColumns) and not layout.listed else ()
    schema = replace(schema, model=layout.model, columns_read=tuple(columns))
    exclusive = isinstance(layout, ScoreColumns) and not schema.multi_label and schema.positive is None
    sets = counts is not None and (counts.table.sum(axis=0) > 1.001 * counts.group_items).any()
    if exclusive and sets and schema.score_kind == kinds.LOGIT:
        notes.append(
            f"{split.source}: each item gets one label, but the reference has sets: is --multi-label missing?"
        )
    return Corpus(name, reference, split.parts, tuple(notes), schema, options, options.weight is not None)


def _surveyed(
    source: TableSource, reference: Reference | None, options: ReadOptions
) -> tuple[TableSource, Reference]:
    """The scores again, as one file is read only once, and a reference that has all their groups."""
    if reference is not None and not roles.needs_survey(reference, options):
        return source, reference
    if _is_folder(source):
        shards = _shard_tables(Path(source), options, roles.surveyed_columns(options))
        first, name = next(shards)[1], file_name(source)
        tables = chain([first], (table for _, table in shards))
    else:
        source = first = _open(source, options)
        tables, name = chain([first]), first.source
    if reference is None:
        _require_named(first, options)
    return source, roles.survey(tables, reference, options, name)


def _require_named(table: Table, options: ReadOptions) -> None:
    """Without a reference, a column that an option names can only be one of the scores."""
    named = [("--label", options.label), ("--count", options.count), *(("--group", x) for x in options.group)]
    for option, name in named:
        if name and not table.find(f"true_{name}") and name not in getattr(table, "arrays", ()):
            table.require(name, option)


def read_scores(source: TableSource, target: Target) -> ReadScores:
    """Scores in the target's spelling.

    One file is read now. Of a folder only the first shard and the ids are, and the rest on each call.
    """
    if _is_folder(source):
        return _read_shards(Path(source), target)
    table = _open(source, target.options)
    layout, first = _begin(table, target, ids.SeenIds())
    parts = [Held(part) for part in _weighed([first], table.source)]
    return ReadScores(parts, layout, table.source, table.notes)


def stream_scores(source: TableSource, target: Target) -> tuple[ReadScores, Iterator[Part]]:
    """As `read_scores`, for one pass. A big table comes in batches, and its first settles the scale."""
    if not is_path(source) or _is_folder(source) or is_npz(Path(source)):
        split = read_scores(source, target)
        return split, (load() for load in split.parts)
    options, seen = target.options, ids.SeenIds()
    batches = (table.without(options.ignore) for table in read_batches(source, **options.hints))
    table = next(batches)
    if may_hold_candidates(table, options):
        # An item's rows may lie anywhere.
        table = concatenate(chain([table], batches), table.source)
    layout, first = _begin(table, target, seen)

    def read(table: Table) -> Part:
        _check_ids(table, layout, seen)
        return layout.read(table)

    parts = _weighed(chain([first], map(read, batches)), table.source)
    return ReadScores((), layout, table.source, table.notes), parts


def _begin(table: Table, target: Target, seen: ids.SeenIds) -> tuple[Layout, Part]:
    """The layout that the first rows of a split settle, and those rows."""
    layout: Layout
    if isinstance(table, ArrayTable):
        layout = ScoreArrays(table, target)
    else:
        layout = (ScoreCandidates if holds_candidates(table, target) else ScoreColumns)(table, target)
    _check_ids(table, layout, seen)
    part = layout.read(table)
    # A rule must go on deciding, and its monitor go on watching, whatever has become of the model.
    if layout.scale and not (target.options.trust_scores or target.options.scale):
        refuse_reversed(part, layout.scale, table.source)
    return layout, part


def _weighed(parts: Iterable[Part], source: object) -> Iterator[Part]:
    """The parts, and after the last a refusal if none had any weight."""
    counted = False
    for part in parts:
        counted = counted or part.weights is None or bool(part.weights.any())
        yield part
    if not counted:
        raise no_weight(source)


@dataclass(frozen=True, eq=False)
class _Shard:
    """Reads its file on each call. The path is absolute, for workers that start elsewhere."""

    path: Shard
    layout: Layout

    def __call__(self) -> Part:
        return self.layout.read(_open(self.path, self.layout.target.options))


def _shard_tables(folder: Path, options: ReadOptions, later: Sequence[str]) -> Iterator[tuple[Shard, Table]]:
    """The shards that have rows: the first whole, and of the others only the columns `later`."""
    only, notes = None, list[str]()
    for path in table_shards(folder, notes, **options.hints):
        with suppress(EmptyTable):
            table = _open(path, options, only)
            table.notes.extend(notes)
            yield path, table
            only = later
    if only is None:
        raise InputError(f"{folder}: every shard is empty: check the step that wrote them")


def _read_shards(folder: Path, target: Target) -> ReadScores:
    options, layout, seen = target.options, None, ids.SeenIds()
    named = filter(None, [options.id, options.label, options.count, options.weight])
    paths, items, with_ids, counted = [], 0, set(), False
    # These columns of every shard are looked at before any work starts.
    for path, table in _shard_tables(folder, options, ["id", "ids", "label", "labels", "count", *named]):
        if layout is None:
            layout, notes = _begin(table, target, seen)[0], table.notes
        else:
            _check_ids(table, layout, seen)
            if isinstance(layout, ScoreCandidates):
                layout.learn_labels(table)
        with_ids.add(table.id_column is not None)
        if len(with_ids) > 1:
            raise InputError(f"{path}: some shards have ids and some have none: give ids to all or to none")
        weights = layout.weight.read(table)
        counted = counted or weights is None or bool(weights.any())
        limits.check_items(items := items + len(table), str(folder))
        paths.append(path.absolute())
    if layout is None or not counted:
        raise no_weight(folder)
    return ReadScores([_Shard(path, layout) for path in paths], layout, file_name(folder), notes)


def _open(source: TableSource, options: ReadOptions, only: Sequence[str] | None = None) -> Table:
    if isinstance(source, Table):
        return source
    if is_path(source) and is_npz(Path(source)):
        return ArrayTable.load(Path(source), options, only)
    return read_table(source, name="scores", only=only, **options.hints).without(options.ignore)


def _is_folder(source: TableSource) -> bool:
    return is_path(source) and Path(source).is_dir()


def _check_ids(table: Table, layout: Layout, seen: ids.SeenIds) -> None:
    """Refuse an id that was seen before."""
    if (column := roles.id_column(table, layout.target.options)) is not None:
        repeat = isinstance(layout, ScoreCandidates)
        first = ids.first_rows(ids.read_ids(table, column))[1] if repeat else None
        seen.require_new(table, column, first)
