"""Reductions over ragged arrays. Segment s is `values[starts[s]:starts[s + 1]]`, and none is empty."""

from __future__ import annotations

import numpy as np

from rba.core.arrays import Array, Floats, Ints


def starts_of(segment: Ints, count: int) -> Ints:
    """The starts of `count` segments, from each element's segment in rising order."""
    starts = np.zeros(count + 1, dtype=np.int64)
    np.cumsum(np.bincount(segment, minlength=count), out=starts[1:])
    return starts


def members(codes: Ints, count: int) -> list[Ints]:
    """The places of each code from 0 to `count` - 1, in their order. A negative code is in none."""
    order = np.argsort(codes, kind="stable")
    ends = np.searchsorted(codes[order], np.arange(count + 1))
    return list(np.split(order, ends)[1:-1])


def segment_of(starts: Ints) -> Ints:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def maximum(values: Floats, segment: Ints, count: int) -> Floats:
    # With segments this short, `at` is several times faster than `reduceat`.
    top = np.full(count, -np.inf)
    np.maximum.at(top, segment, values)
    return top


def first_maximum(values: Floats, segment: Ints, count: int) -> Ints:
    """The position of each segment's first largest value."""
    hits = np.flatnonzero(values == maximum(values, segment, count)[segment])
    return hits[run_starts(segment[hits])]


def softmax(values: Floats, segment: Ints, count: int, temperature: float) -> tuple[Floats, Floats]:
    """Each element's probability within its segment, and each segment's smoothed maximum."""
    top = maximum(values, segment, count)
    weight = np.exp((values - top[segment]) / temperature)
    total = np.bincount(segment, weight, count)
    return weight / total[segment], top + temperature * np.log(total)


def run_starts(values: Array) -> Ints:
    """Where each run of equal values begins."""
    new = np.ones(len(values), dtype=bool)
    new[1:] = values[1:] != values[:-1]
    return np.flatnonzero(new)


def ranks(segment: Ints, key: Floats) -> Ints:
    """Each element's place in its segment by rising key, from 0. Segments need not be contiguous."""
    order = np.argsort(key)
    # NumPy sorts 16-bit keys by radix.
    narrow = np.uint16 if len(segment) and segment.min() >= 0 and segment.max() < 2**16 else np.int64
    order = order[np.argsort(segment[order].astype(narrow), kind="stable")]
    first = run_starts(segment[order])
    place = np.empty(len(order), dtype=np.int64)
    place[order] = np.arange(len(order)) - np.repeat(first, np.diff(first, append=len(order)))
    return place


def gather(starts: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """The elements of the chosen segments, which may be empty: (position in `chosen`, element)."""
    sizes = starts[chosen + 1] - starts[chosen]
    owner = np.repeat(np.arange(len(chosen)), sizes)
    return owner, np.arange(len(owner)) + (starts[chosen] - (np.cumsum(sizes) - sizes))[owner]
