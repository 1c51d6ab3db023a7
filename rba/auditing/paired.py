"""The figures that only a comparison has: paired differences, sampled outputs, combinations and leakage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from rba import metrics
from rba.auditing.alignment import Aligned, Answers, label_matrix
from rba.auditing.findings import Judged
from rba.auditing.intervals import shifts
from rba.auditing.model_files import ModelFile
from rba.auditing.tally import Split, Tally
from rba.constraints.band import Shares
from rba.constraints.findings import Finding, Standing
from rba.constraints.options import Constraints
from rba.constraints.rates import RateLimit
from rba.core.arrays import Array, Bools, Floats
from rba.core.counts import positions
from rba.core.decisions import NONE
from rba.core.json_values import Json, number
from rba.inputs import roles
from rba.inputs.groups import read_groups
from rba.inputs.options import ReadOptions
from rba.inputs.reader import read_batches
from rba.inputs.roles import WeightColumns
from rba.metrics.guesser import Leakage, can_guess, evenly, leakage_of
from rba.metrics.intervals import Z_95, recentred
from rba.metrics.tables import ratio
from rba.structures import Candidates, Chain, Choice, Structure

DRAWS = 1000
FEWEST_BLOCKS, MOST_BLOCKS, BLOCK_CELLS = 64, 1024, 1 << 18
CELLS_AT_ONCE = 512
INFLATION = 1 / (2**0.5 - 1)
"""Noise inflates a gap that is truly 0 by this many times what resampling then adds to it."""
LEAKAGE_ROWS = 100_000
"""Leakage takes a sample of this many rows, which leaves it an error of about a third of a point."""
_PRODUCTS_AT_ONCE = 1 << 23


# The paired bootstrap


@dataclass(frozen=True, eq=False)
class Resampled:
    """One model's figures. Row 0 is of the items as they are, and the others are the draws.

    Attributes:
        gain, distance: `[D + 1, L]`, each label's amplification and deviation; NaN where it is not checked.
        inflation: `[L]`, the most by which noise inflates a distance that is near 0, on average.
        task_score: Accuracy, or macro-F1.
        rates: The figure of each limit on rates, by its name.
        luck: How much further than its draws show each of those may truly lie on the fair side. Noise opens a
            gap between equal groups, the more so the more there are.
    """

    gain: Floats
    distance: Floats
    inflation: Floats
    task_score: Floats
    rates: dict[str, Floats]
    luck: dict[str, float]


class PairedBootstrap:
    """Each draw weighs the items once, and measures every model on them. The reference stays fixed.

    Items are dealt into blocks and the blocks are resampled, so that the cost does not grow with their
    number. A draw is a model's tally plus each block's own, times a Poisson number less 1.
    """

    def __init__(self, aligned: Aligned, *, seed: int) -> None:
        rng, items = np.random.default_rng(seed), int(aligned.item.max()) + 1
        fitting = BLOCK_CELLS // (len(aligned.labels) * len(aligned.groups) + 1)
        blocks = min(items, MOST_BLOCKS, max(fitting, FEWEST_BLOCKS))
        self._split = Split((rng.permutation(items) % blocks)[aligned.item], blocks)
        self._draws = np.pad(rng.poisson(size=(DRAWS, blocks)) - 1.0, ((1, 0), (0, 0)))
        self._aligned, weights = aligned, aligned.weights
        # A row that counts n items varies as n rows do, by the root of n.
        self._noise = weights if weights is None or aligned.sampled else np.minimum(weights, np.sqrt(weights))

    def by_block(self, model: Answers) -> Tally:
        return self._aligned.tally(model, self._noise, split=self._split)

    def resample(self, whole: Tally, by_block: Tally, band: Shares, required: Sequence[Judged]) -> Resampled:
        """`band` holds the reference's shares, and `required` the limits on rates."""
        target, checked = band.target, band.checked(whole.predicted.table)
        count, step = len(whole.labels), max(CELLS_AT_ONCE // len(whole.groups), 1)
        gain, distance = np.full((2, DRAWS + 1, count), np.nan)
        inflation = np.zeros(count)
        rates = {finding["name"]: np.full(DRAWS + 1, np.nan) for finding, *_ in required}
        for labels in np.split(np.arange(count), range(step, count, step)):
            if len(held := labels[checked[labels]]):
                table = self._drawn(whole.predicted.table[held], by_block.predicted.table[:, held])
                shift, gain[:, held] = shifts(np.moveaxis(table, -1, 0).copy(), target[held])
                distance[:, held] = np.abs(shift).max(axis=0)
                inflation[held] = distance[0, held] - _split_distance(shift)
            if required:
                drawn = self._drawn_tally(whole, by_block, [whole.labels[i] for i in labels])
                for finding, standing, _ in required:
                    assert standing is not None
                    _worsen(rates[finding["name"]], standing, drawn, labels)
        luck = {finding["name"]: _luck(finding, rates[finding["name"]]) for finding, *_ in required}
        counts = map(self._drawn, self._aligned.task_counts(whole), self._aligned.task_counts(by_block))
        return Resampled(gain, distance, inflation, task_score(*counts), rates, luck)

    def _drawn(self, whole: Array, by_block: Array) -> Floats:
        """`[D + 1, ...]`, the counts of each draw."""
        counts = np.tensordot(self._draws, by_block, 1)
        counts += whole
        # Of a cell whose blocks are all left out, only a rounding error remains.
        counts[counts <= 1e-9 * whole] = 0
        return counts

    def _drawn_tally(self, whole: Tally, by_block: Tally, labels: list[str]) -> Tally:
        whole, by_block = (each.aligned(labels, whole.groups) for each in (whole, by_block))
        # Requirements are measured on these alone.
        names = whole.tables.keys() & {"selected", "judged", "hits", "true"}
        tables = {name: self._drawn(whole.tables[name], by_block.tables[name]) for name in names}
        return replace(whole, tables={"predicted": tables["selected"], **tables})


def differences(first: Resampled, second: Resampled) -> Json:
    """The second model's figures less the first's. Those of shares cover the labels checked in both."""
    gain = second.gain - first.gain
    both, distance = np.isfinite(gain[0]), second.distance - first.distance
    # Each true deviation lies between the plain and the split estimate: reach to the middle of that span.
    # Models that decide nearly alike are inflated alike, so never further than they are apart.
    apart = _mean(np.abs(distance[:, both]).T)
    above, below = (
        np.minimum(m.inflation[both] / 2, apart).sum() / max(both.sum(), 1) for m in (first, second)
    )
    required: Json = {}
    for name in first.rates.keys() & second.rates.keys():
        gap = second.rates[name] - first.rates[name]
        alike = np.nan_to_num(Z_95 * np.nanstd(gap) + abs(gap[0]))
        moves = np.clip([second.luck[name], -first.luck[name]], -alike, alike)
        required[name] = _estimate(gap, -moves.clip(max=0).sum(), moves.clip(min=0).sum())
    return {
        "labels": int(both.sum()),
        "requirements": dict(sorted(required.items())),
        "amplification": _estimate(_mean(gain)),
        "deviation": _estimate(_mean(distance), below, above),
        "task_score": _estimate(second.task_score - first.task_score),
    }


def difference(value: float, low: float, high: float) -> Json:
    return {"difference": value, "interval": [low, high], "clear": low > 0 or high < 0}


def task_score(right: Array, out_of: Array) -> Floats:
    """Of `Aligned.task_counts`: macro-F1 for label sets, and else accuracy."""
    return _mean(ratio(right, out_of))


def _worsen(worst: Floats, standing: Standing, drawn: Tally, labels: Array) -> None:
    """Take the figures of these labels into the worst of each draw."""
    columns = standing.scope.columns
    totals, sizes = drawn.totals(columns, actual=True)
    for part, figures in zip(standing.parts, standing.figures, strict=True):
        assert isinstance(part, RateLimit)
        counted = part.counted[labels] & ~np.isnan(figures[labels, None])
        hits, items = (part.grouping.merged(each[..., columns.block(part.among)]) for each in (totals, sizes))
        rates = ratio(np.where(part.flipped[labels, None], items - hits, hits), items * counted)
        worse = np.fmin if part.family.ratio else np.fmax
        figure = part.figure(np.fmin.reduce(rates, axis=-1), np.fmax.reduce(rates, axis=-1))
        worse(worst, worse.reduce(figure, axis=-1), out=worst)


def _luck(finding: Finding, draws: Floats) -> float:
    """What resampling adds to the gap, and the part of the finding's own interval that the draws miss."""
    value, fairer = draws[0], 1 if finding["at_least"] else -1
    fairest = (finding["interval"] or [value] * 2)[finding["at_least"]]
    added, missed = fairer * (value - np.nanmean(draws)), abs(fairest - value) - Z_95 * np.nanstd(draws)
    return float(fairer * (INFLATION * max(added, 0) + max(missed, 0)))


def _estimate(values: Floats, below: float = 0.0, above: float = 0.0) -> Json | None:
    """Row 0 with the spread of the draws around it, widened by `below` and `above`."""
    if np.isnan(values[0]):
        return None
    low, high = recentred(float(values[0]), values[1:])
    return difference(float(values[0]), low - float(below), high + float(above))


def _split_distance(shift: Floats) -> Floats:
    """An estimate of each label's distance that noise cannot inflate, from `shift[G, D + 1, L]`.

    A draw picks the group and the sign, and its mirror image, which is independent of it, measures them.
    """
    drawn = shift[:, 1:]
    furthest = np.abs(np.nan_to_num(drawn)).argmax(axis=0)[None]
    values = np.take_along_axis(np.sign(drawn) * (2 * shift[:, :1] - drawn), furthest, axis=0)[0]
    return np.minimum(_mean(values.T), np.abs(shift[:, 0]).max(axis=0))


def _mean(values: Array) -> Floats:
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


# Outputs drawn from the scores


def with_sampling(tally: Tally, file: ModelFile, aligned: Aligned, m: int) -> tuple[Tally, float]:
    """Model m's tally with the counts that drawing from its scores would give on average, and that score."""
    if not file.parts:
        return tally, np.nan
    model, own, total, start = aligned.models[m], np.argsort(aligned.order[m]), Tally(), 0
    for load, (decisions, _) in zip(file.parts, file.pieces, strict=True):
        part, at = load(), slice(start, start + len(decisions))
        start = at.stop
        structure, rows = part.structure if part.marginals is None else part.marginals, own[at]
        weights = None if aligned.weights is None else aligned.weights[rows]
        smoothed = structure.smooth(weight=None if weights is None else weights[file.position[at] == 0])
        drawn = Tally.of_chances(
            (structure.labels, aligned.groups),
            _label_chances(structure, smoothed.probabilities),
            (model.group if model.membership is None else model.membership)[rows],
            aligned.truth(rows),
            weights,
        )
        total += drawn
        tally = tally.with_expected(drawn.counts() if file.lacks_groups else smoothed.counts)
    return tally, float(task_score(*aligned.task_counts(total)))


def _label_chances(structure: Structure, probabilities: Floats) -> Floats | sparse.csr_array:
    """The chance that each row, an item or a token, gets each label."""
    if isinstance(structure, Candidates):
        chosen = sparse.csr_array((probabilities, (structure.item, np.arange(len(probabilities)))))
        return chosen @ label_matrix(structure.decisions, structure.labels)
    if isinstance(structure, Chain):
        return probabilities[np.arange(probabilities.shape[1]) < structure.lengths[:, None]]
    if probabilities.ndim == 2:
        return probabilities
    return probabilities.sum(axis=2 if isinstance(structure, Choice) else 1)


# An item's labels together


class Combinations:
    """The label sets that some item has in training and some in the truth, with their training counts.

    An item counts for a combination when it has all of its labels, whatever else it has.
    """

    def __init__(self, aligned: Aligned, rows: Answers, weights: Floats, constraints: Constraints) -> None:
        """`rows` are the training data, with their `weights`."""
        self._aligned, self._constraints = aligned, constraints
        (first, keys), (_, trained) = _distinct(aligned.true.on), _distinct(rows.on)
        self._sets = aligned.true.on[first[np.isin(keys, trained) & (keys != 0)]]
        counts = _containing(self._sets, rows, weights, len(aligned.groups))
        enough = counts.sum(axis=1) >= max(constraints.min_count, 1)
        self._sets, self._training = self._sets[np.flatnonzero(enough)], counts[enough]

    def figures(self, model: Answers) -> Json:
        counts = _containing(self._sets, model, self._aligned.amounts, len(self._aligned.groups))
        checked = counts.sum(axis=1) >= max(self._constraints.min_predicted, 1)
        return multi_attribute(self._training, counts, checked)


def multi_attribute(reference: Floats, predicted: Array, checked: Bools) -> Json:
    value = metrics.multi_attribute_amplification(reference[checked], predicted[checked])
    return {"amplification": number(value), "combinations": int(checked.sum())}


def leakages(aligned: Aligned, seed: int) -> list[Leakage] | None:
    """Each model's, on the same rows and folds. It needs true labels, and groups that are not predictions."""
    group = aligned.true.group if aligned.has_groups else aligned.models[0].group
    if not aligned.has_groups and any(not np.array_equal(model.group, group) for model in aligned.models):
        return None
    rng, weights = np.random.default_rng(seed), aligned.amounts
    rows = rng.permutation(np.flatnonzero(aligned.judged & (group != NONE) & (weights > 0)))
    if not aligned.sampled:
        rows = rows[evenly(weights[rows], min(round(weights[rows].sum()), LEAKAGE_ROWS))]
    rows = np.sort(rows[:LEAKAGE_ROWS])
    if not can_guess(group[rows]):
        return None
    true, *models = (
        aligned.decisions(Answers(each.on[rows], group[rows], each.multi_label))
        for each in (aligned.true, *aligned.models)
    )
    weights = weights[rows] if aligned.sampled else np.ones(len(rows))
    return [leakage_of(model, true, weights, seed=seed) for model in models]


def read_training_sets(source: Any, aligned: Aligned, options: ReadOptions) -> tuple[Answers, Floats]:
    """The reference's rows and their weights. A `Reference` keeps only each label's own counts."""
    matrices, groups, weights = [], [], []
    for table in read_batches(source, header=options.header, name="reference", expect=options.expect):
        table = table.without(options.ignore)
        columns, label = roles.group_columns(table, options), roles.label_column(table, options.label)
        group = read_groups(table, columns, options, aligned.groups)
        rows = roles.read_labels(table, label, options, aligned.labels, group.values, group.codes)
        matrices.append(label_matrix(rows, aligned.labels))
        groups.append(np.append(positions(group.values, aligned.groups), NONE)[group.codes])
        own = replace(options, weight=options.weight and table.find(options.weight))
        given = WeightColumns.find(table, own, (label, *columns)).read(table)
        weights.append(np.ones(len(table)) if given is None else given)
    on = sparse.csr_array(sparse.vstack(matrices))
    return Answers(on, np.concatenate(groups), True), np.concatenate(weights)


def _keys(on: sparse.csr_array) -> Array:
    """A 64-bit name for each row's set: the sum of its labels' random numbers, and 0 for the empty set."""
    return on.astype(np.uint64) @ np.random.default_rng(0).integers(2**64, size=on.shape[1], dtype=np.uint64)


def _distinct(on: sparse.csr_array) -> tuple[Array, Array]:
    keys, first = np.unique(_keys(on), return_index=True)
    return first, keys


def _containing(sets: sparse.csr_array, rows: Answers, weights: Floats, groups: int) -> Floats:
    """`[M, G]`: the weight of the rows that have every label of each of `sets[M, L]`."""
    _, first, kind = np.unique(_keys(rows.on), return_index=True, return_inverse=True)
    by_kind = sparse.csr_array((weights, (kind, np.arange(len(kind))))) @ rows.members(groups)
    kinds, sizes = sparse.csr_array(rows.on[first].T), sets.sum(axis=1)
    counts, step = np.zeros((len(sizes), groups)), max(_PRODUCTS_AT_ONCE // len(first), 1)
    for start in range(0, len(sizes), step):
        shared = sets[start : start + step] @ kinds
        shared.data = 1.0 * (shared.data == np.repeat(sizes[start : start + step], np.diff(shared.indptr)))
        shared.eliminate_zeros()
        counts[start : start + step] = (shared @ by_kind).toarray()
    return counts
