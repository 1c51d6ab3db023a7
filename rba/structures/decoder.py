"""Any model, through one function that decodes under a penalty, and the columns that it generates."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rba.core import segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.structures import validation
from rba.structures.base import Options, Output, Smoothed, Structure

JITTERS = (1 / 2, 1 / 5, 1 / 12, 1 / 30)
"""Each scan also decodes at a penalty shaken by these fractions of its width, in both directions."""


@dataclass(frozen=True, slots=True)
class Decoded:
    """One item's output, as the function of a `Decoder` returns it.

    Args:
        score: The model's log-score for this output, without the penalty.
        labels: One label, or a list of them.
        group: The item's group, None for no group, or a list with a group for each label.
        output: Anything else, such as the text. It is handed back for the outputs that are chosen.

    Examples:
        >>> Decoded(-0.4, ["oven"], "woman", output="A woman opens an oven").labels
        ['oven']
    """

    score: float
    labels: str | Sequence[str]
    group: str | Sequence[str | None] | None
    output: Any = None


class Decoder(Structure):
    """Any model, through a function of yours that decodes under a penalty, such as a beam search.

    Args:
        decode: Gets an array `penalty[labels, groups]`, and returns a `Decoded` for each item, always in the
            same order. That is the output with the highest score after `penalty[label, group]` is taken off
            for each of its labels. An output without a group pays nothing.
        labels: The names of the labels.
        groups: The names of the groups.
        exact: Whether `decode` always finds that maximum. If so, a calibration comes with a bound.

    Examples:
        >>> def decode(penalty):
        ...     return [Decoded(1.0, "cook", "f") if penalty[0, 0] < 1 else Decoded(0.0, "drive", "f")]
        >>> model = Decoder(decode, labels=["cook", "drive"], groups=["f", "m"], exact=True)
        >>> model.decode([[2, 0], [0, 0]]).decisions.label.tolist()
        [1]
    """

    enumerates = False
    _watch: Callable[[Decisions], None] | None = None

    def __init__(
        self,
        decode: Callable[[Floats], Iterable[Decoded]],
        *,
        labels: Sequence[str],
        groups: Sequence[str],
        exact: bool = False,
    ) -> None:
        if not callable(decode):
            raise InputError("decode must be a function of the penalty")
        self.labels, self.groups = validation.names(labels, "labels"), validation.names(groups, "groups")
        self.exact, self._function = exact, decode
        # Kept, so that "before" is one and the same output even if the model samples.
        self._plain = self._call(self._penalty(None))
        self._output(self._plain)

    def __len__(self) -> int:
        return len(self._plain)

    @property
    def group_known(self) -> bool:
        return False

    def watched(self, watch: Callable[[Decisions], None]) -> Decoder:
        """The same decoder, which shows `watch` all that it decodes."""
        result = copy.copy(self)
        result._watch = watch
        return result

    def decode(self, penalty: Floats | None = None) -> Output:
        return self._shown(self._decoded(penalty))

    def near(self, penalty: Floats, width: float) -> Options:
        decoded = self._decoded(penalty)
        output = self._shown(decoded)
        row, label = output.decisions.pairs()
        group = output.decisions.group[row]
        item, counted = row if output.item is None else output.item[row], group != NONE
        every = np.arange(len(self))
        return Options(
            item=every,
            starts=np.arange(len(self) + 1),
            best=every,
            parent=np.full(len(self), NONE),
            score=output.scores,
            tag=decoded,
            option=item[counted],
            label=label[counted],
            group=group[counted],
            complete=False,
        )

    def assemble(self, penalty: Floats, item: Ints, tag: Array) -> Output:
        decoded = (self._plain if len(item) == len(self) else self._decoded(penalty)).copy()
        decoded[item] = tag
        return self._output(decoded)

    def smooth(
        self, penalty: Floats | None = None, temperature: float = 1.0, weight: Floats | None = None
    ) -> Smoothed:
        raise InputError("a custom decoder gives no distribution over its outputs: calibrate its decisions")

    def take(self, items: Ints) -> Structure:
        raise InputError("a custom decoder decodes all its items at once")

    def spread(self) -> float:
        return np.inf

    def _shown(self, decoded: Array) -> Output:
        output = self._output(decoded)
        if self._watch is not None:
            self._watch(output.decisions)
        return output

    def _decoded(self, penalty: Floats | None) -> Array:
        padded = self._penalty(penalty)
        decoded = self._call(padded) if padded.any() else self._plain
        if len(decoded) != len(self):
            raise InputError(f"the decoder returned {len(decoded)} items, but {len(self)} on its first call")
        return decoded

    def _call(self, padded: Floats) -> Array:
        returned = self._function(padded[:, :-1].copy())
        outputs = list(returned) if isinstance(returned, Iterable) else []
        if not outputs or not all(isinstance(output, Decoded) for output in outputs):
            raise InputError("the decoder must return a Decoded(score, labels, group) for each item")
        return np.fromiter(outputs, dtype=object, count=len(outputs))

    def _output(self, decoded: Array) -> Output:
        scores = validation.numbers([each.score for each in decoded], "the decoder's scores").astype(
            np.float64
        )
        validation.check_scores(scores, "the decoder's scores", needs_option=True)
        choice = np.fromiter((each.output for each in decoded), dtype=object, count=len(decoded))
        label_code = functools.cache(lambda name: validation.code_of(name, self.labels, "label"))
        group_code = functools.cache(lambda name: validation.code_of(name, self.groups, "group"))

        sets = [[label_code(name) for name in _listed(each.labels)] for each in decoded]
        item = np.repeat(np.arange(len(sets)), [len(codes) for codes in sets])
        if any(_is_list(each.group) for each in decoded):
            groups = [group_code(name) for each in decoded for name in _token_groups(each)]
            label = np.array([code for codes in sets for code in codes], dtype=int)
            return Output(
                scores, Decisions(self.labels, self.groups, label, np.array(groups, int)), choice, item
            )

        group = np.array([group_code(each.group) for each in decoded])
        label = np.array([code for codes in sets for code in sorted(codes)], dtype=int)
        if not any(_is_list(each.labels) for each in decoded):
            return Output(scores, Decisions(self.labels, self.groups, label, group), choice)
        if (twice := np.flatnonzero((label[1:] == label[:-1]) & (item[1:] == item[:-1]))).size:
            raise InputError(
                f"the decoder gave item {item[twice[0]]} a label twice: for tokens, list a group for each"
            )
        named = label != NONE
        return Output(scores, Decisions(self.labels, self.groups, label[named], group, item[named]), choice)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset | np.ndarray)


def _listed(value: Any) -> list[Any]:
    return list(value) if _is_list(value) else [value]


def _token_groups(decoded: Decoded) -> list[Any]:
    count = len(_listed(decoded.labels))
    groups = _listed(decoded.group) if _is_list(decoded.group) else [decoded.group] * count
    if len(groups) != count:
        raise InputError(f"the decoder gave an item {count} labels but {len(groups)} groups")
    return groups


class GeneratedColumns(Structure):
    """All the outputs that `inner` has returned, the best of each item for each set of counts.

    `assemble` refers to the latest `near` at the same penalty.
    """

    def __init__(self, inner: Structure, rng: np.random.Generator, expired: Callable[[], bool]) -> None:
        self.inner, self.labels, self.groups = inner, inner.labels, inner.groups
        self._rng, self._expired = rng, expired
        self._shape = (len(self.labels), len(self.groups))
        self._salt = rng.integers(2**62, size=self._shape)
        self._seen = inner.near(np.zeros(self._shape), 0.0)
        self._plain = self._keys(self._seen)
        self.exact = inner.exact
        self._best_tags: dict[bytes, Array] = {}

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def group_known(self) -> bool:
        return self.inner.group_known

    def decode(self, penalty: Floats | None = None) -> Output:
        return self.inner.decode(penalty)

    def smooth(
        self, penalty: Floats | None = None, temperature: float = 1.0, weight: Floats | None = None
    ) -> Smoothed:
        return self.inner.smooth(penalty, temperature, weight)

    def take(self, items: Ints) -> Structure:
        return self.inner.take(items)

    def spread(self) -> float:
        return self.inner.spread()

    def scale(self) -> float:
        """A size of random penalty that changes about a quarter of the outputs."""
        noise = self._rng.uniform(-1, 1, self._shape)
        size = float(np.std(self._seen.score)) or 1.0
        tried: dict[float, float] = {}
        while size not in tried and len(tried) < 16 and not (tried and self._expired()):
            tried[size] = changed = float(np.mean(self._keys(self._collect(size * noise)) != self._plain))
            size *= 4 if changed < 0.15 else 0.25 if changed > 0.4 else 1
        return min(tried, key=lambda size: abs(tried[size] - 0.25))

    def near(self, penalty: Floats, width: float) -> Options:
        penalty = penalty[:, : self._shape[1]]
        self._collect(penalty)
        for jitter in JITTERS:
            noise = self._rng.uniform(-1, 1, self._shape) * jitter * width
            for sign in (1, -1):
                if not self._expired():
                    self._collect(penalty + sign * noise)
        seen = self._seen
        worth = seen.score - np.bincount(seen.option, penalty[seen.label, seen.group], len(seen.score))
        best = segments.first_maximum(worth, segments.segment_of(seen.starts), len(self))
        self._best_tags[penalty.tobytes()] = seen.tag[best]
        return replace(seen, best=best)

    def assemble(self, penalty: Floats, item: Ints, tag: Array) -> Output:
        tags = self._best_tags[penalty[:, : self._shape[1]].tobytes()].copy()
        tags[item] = tag
        return self.inner.assemble(penalty, np.arange(len(self)), tags)

    def _keys(self, options: Options) -> Ints:
        """A hash of each option's counts."""
        keys = np.zeros(len(options.score), dtype=np.int64)
        np.add.at(keys, options.option, self._salt[options.label, options.group])
        return keys

    def _collect(self, penalty: Floats) -> Options:
        old, new = self._seen, self.inner.near(penalty, 0.0)

        def both(name: str) -> Array:
            return np.concatenate([getattr(old, name), getattr(new, name)])

        item = np.concatenate([segments.segment_of(old.starts), new.item])
        keys, score = np.concatenate([self._keys(old), self._keys(new)]), both("score")
        order = np.lexsort((-score, keys, item))
        kept = order[np.append(True, (np.diff(item[order]) != 0) | (np.diff(keys[order]) != 0))]
        place = np.full(len(score), NONE)
        place[kept] = np.arange(len(kept))
        option = place[np.concatenate([old.option, new.option + len(old.score)])]
        stays = option != NONE
        self._seen = replace(
            old,
            starts=segments.starts_of(item[kept], len(self)),
            score=score[kept],
            tag=both("tag")[kept],
            option=option[stays],
            label=both("label")[stays],
            group=both("group")[stays],
        )
        return new
