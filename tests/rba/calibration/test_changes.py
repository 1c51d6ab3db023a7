from collections import Counter

import numpy as np
import pytest

from rba.calibration.outcome import Changes
from rba.core.decisions import Decisions
from rba.structures.base import Output

LABELS, GROUPS, ITEMS = ("a", "b", "c"), ("x", "y"), 40


def draw(rng, form):
    """An output, and for each item its (position, label, group) triples and its groups."""
    item = np.repeat(np.arange(ITEMS), rng.integers(1, 3, ITEMS) if form == "tokens" else 1)
    group = rng.choice([-1, 0, 0, 0, 1], len(item))
    if form == "sets":
        decisions = Decisions.from_matrix(LABELS, GROUPS, rng.random((ITEMS, 3)) < 0.2, group)
    else:
        decisions = Decisions(LABELS, GROUPS, rng.choice([-1, 0, 0, 0, 1, 2], len(item)), group)
    triples, groups = [set() for _ in range(ITEMS)], [set() for _ in range(ITEMS)]
    position = np.arange(len(item)) - np.searchsorted(item, item)
    for row, label in zip(*decisions.pairs(), strict=True):
        triples[item[row]].add((position[row], LABELS[label], [*GROUPS, None][group[row]]))
    for row in np.flatnonzero(group >= 0):
        groups[item[row]].add((position[row], group[row]))
    return Output(np.zeros(ITEMS), decisions, item=item if form == "tokens" else None), triples, groups


@pytest.mark.parametrize("form", ["single", "sets", "tokens"])
def test_changes_agree_with_sets_over_several_parts(form):
    rng, changes = np.random.default_rng(0), Changes()
    flags, gained, lost, ungrouped = [], Counter(), Counter(), 0
    for _ in range(5):
        (before, olds, old_groups), (after, news, new_groups) = draw(rng, form), draw(rng, form)
        changes.add(before, after)
        for old, new, was, now in zip(olds, news, old_groups, new_groups, strict=True):
            flags.append(({triple[:2] for triple in old} != {triple[:2] for triple in new}, was != now))
            gained.update(triple[1:] for triple in new - old)
            lost.update(triple[1:] for triple in old - new)
            ungrouped += not now
    found = changes.to_dict()
    assert [found["changed_labels"], found["changed_groups"]] == np.sum(flags, axis=0).tolist()
    assert (found["changed"], changes.ungrouped) == (np.any(flags, axis=1).sum(), ungrouped)
    assert {(m["label"], m["group"]): (m["gained"], m["lost"]) for m in found["moves"]} == {
        cell: (gained[cell], lost[cell]) for cell in gained + lost
    }
