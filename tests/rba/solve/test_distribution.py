import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

import rba
from rba.core.decisions import Decisions
from tests.rba.calibration import loans
from tests.rba.calibration.loans import COUNTS, GROUPS, LABELS

NAMES = {"labels": LABELS, "groups": GROUPS}
TARGET = np.array([[COUNTS[label][group] / 1000 for group in GROUPS] for label in LABELS])


def regularise(scores, **options):
    return rba.calibrate(scores, COUNTS, mode="distribution", **options)


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_what_a_general_solver_finds_for_the_primal(seed):
    scores = np.random.default_rng(seed).normal(size=(6, 3, 2)) + np.array([[0, 2], [0, 0], [1, 0]])
    p = softmax(scores.reshape(6, -1), axis=1).reshape(scores.shape)

    def slack(q):
        counts = q.reshape(p.shape).sum(axis=0)
        totals = counts.sum(axis=1, keepdims=True)
        keep = np.maximum(np.ceil(p.sum(axis=(0, 2)) / 2), 1) * (p.sum(axis=(0, 2)) >= 1)
        return np.r_[((TARGET + 0.05) * totals - counts)[keep > 0].ravel(), totals[:, 0] - keep]

    sums = {"type": "eq", "fun": lambda q: q.reshape(6, -1).sum(axis=1) - 1}
    best = minimize(
        lambda q: q @ np.log(q / p.ravel()),
        p.ravel(),
        jac=lambda q: np.log(q / p.ravel()) + 1,
        bounds=[(1e-9, 1)] * p.size,
        constraints=[sums, {"type": "ineq", "fun": slack}],
        options={"ftol": 1e-12, "maxiter": 500},
    )
    result = regularise(rba.Choice(scores, **NAMES), min_predicted=1)
    assert (best.success, result.status) == (True, "optimal")
    assert result.score_lost_bound <= best.fun + 1e-9
    assert result.score_lost == pytest.approx(best.fun, rel=2e-4)
    assert np.allclose(result.predictions.probabilities.ravel(), best.x, atol=1e-3)


def structures():
    rng = np.random.default_rng(0)
    code = rng.integers(2, size=120)
    lean = np.array([[-1, 0, 1], [1, 0, -1]])
    known = {**NAMES, "group_codes": code}
    scores = rng.normal(size=(120, 3)) + lean[code]
    item, label = np.indices(scores.shape).reshape(2, -1)
    return {
        "known": rba.Choice(scores, **known),
        "predicted": rba.Choice(rng.normal(size=(120, 3, 3)) + np.c_[lean.T, np.zeros(3)], **NAMES),
        "sets": rba.MultiLabel(2 * scores, **known),
        "sets, predicted": rba.MultiLabel(
            rng.normal(size=(120, 2, 3)) + 2 * lean, group_scores=rng.normal(size=(120, 2)), **NAMES
        ),
        "chain": rba.Chain(
            scores[:, None].repeat(3, 1), transitions=np.eye(3), lengths=np.arange(120) % 3 + 1, **known
        ),
        "candidates": rba.Candidates(
            scores.ravel(), item=item, decisions=Decisions(tuple(LABELS), tuple(GROUPS), label, code[item])
        ),
    }


@pytest.mark.parametrize("name", structures())
def test_the_written_probabilities_meet_the_band(name, tmp_path, monkeypatch):
    monkeypatch.setattr("rba.report.summaries.write_report", lambda *args, **kwargs: None)
    result = regularise(structures()[name], margin=0.02)
    result.save(tmp_path)
    counts = np.zeros((3, 2))
    for row in filter(lambda row: row["group"], loans.read(tmp_path / "probabilities.csv")):
        mass = {row["label"]: row["probability"]} if name == "candidates" else row
        counts[:, GROUPS.index(row["group"])] += [float(mass.get(label, 0)) for label in LABELS]
    assert (result.status, result.after.violations) == ("optimal", 0)
    assert result.before.violations > 0
    assert 0.0199 < np.abs(counts / counts.sum(axis=1, keepdims=True) - TARGET).max() <= 0.02


def test_no_amplification_and_a_margin_of_0():
    scores = structures()["known"]
    capped = regularise(scores, no_amplification=True)
    assert capped.feasible
    assert capped.after.amplification <= 0
    exact = regularise(structures()["predicted"], margin=0)
    assert exact.after.deviation < 1e-6
    assert exact.feasible == (exact.after.violations == 0) == (not exact.faults)


def test_what_cannot_be_met_is_proved_so_or_timed_out():
    scores = rba.Choice(np.log(loans.sample().p), **NAMES, group=["man"] * 400)
    result = regularise(scores)
    assert (result.status, {fault["label"] for fault in result.faults}) == ("infeasible", set(LABELS))
    hurried = regularise(structures()["known"], time_limit=1e-9)
    assert (hurried.status, hurried.timed_out) == ("unsolved", True)
