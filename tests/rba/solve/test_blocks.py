"""Simulated clipped probabilities: the items differ, and each ties on most of its alternatives."""

import numpy as np
import pytest
from scipy.special import log_softmax

from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.solve import general
from rba.solve.solver import solve
from rba.structures import Choice
from scripts.tools.simulated import classifier_like


@pytest.mark.slow
def test_a_few_of_each_block_give_an_answer_as_good_and_a_true_bound(monkeypatch):
    smooth, reference = classifier_like(3000, 20)
    scores = np.maximum(log_softmax(20 * smooth.scores.astype(float), axis=1), np.log(1e-4))
    clipped = Choice(scores, labels=smooth.labels, groups=smooth.groups, group_codes=smooth.group)
    whole = solve(clipped, reference, Constraints())
    monkeypatch.setattr(general, "CROWD", 0)
    thinned = solve(clipped, reference, Constraints())
    output = thinned.output(clipped)
    band = Shares.over_groups(reference, Constraints(), clipped.labels, clipped.groups)
    assert whole.feasible and [step.phase for step in thinned.history] == ["start", "repair"]
    assert not band.outside(output.decisions.counts().table).any()
    assert (scores.max(axis=1) - output.scores).sum() == pytest.approx(thinned.score_lost)
    assert thinned.score_lost_bound <= whole.score_lost and thinned.score_lost <= 1.1 * whole.score_lost
