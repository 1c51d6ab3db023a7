"""What a certificate says, and what it refuses."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import rba
from rba.cli import main
from rba.core.errors import InputError
from rba.core.reference import Reference
from scripts.studies.certificate import STUDIES, Population, draw

PARITY = {"require": {"parity": 0.1}, "confidence": 0.95}


def people(items, seed=0, apart=1.0, **more):
    rng = np.random.default_rng(seed)
    group = np.arange(items) % 2
    chance = 1 / (1 + np.exp(apart * group - rng.normal(size=items)))
    return rba.load(chance, group=np.array(["a", "b"])[group], positive="yes", **more)


def rates(rule, corpus):
    decisions = rule.decode(corpus.parts[0]().structure).decisions
    yes = decisions.label == decisions.labels.index("yes")
    return [yes[decisions.group == g].mean() for g in (0, 1)]


def test_the_rule_moves_inside_by_its_sampling_error_and_the_batch_answer_stays():
    corpus = people(2000)
    result, usual = (rba.calibrate(corpus, **PARITY | {"confidence": level}) for level in (0.999, None))
    assert (result.certified, usual.certified, usual.to_dict()["certificate"]) == (True, None, None)
    assert result.score_lost == usual.score_lost and result.rule.fitted["certified"]
    [row], (high, low) = result.certificate["requirements"], rates(result.rule, corpus)
    normal = stats.norm.ppf(0.9995) * np.sqrt((high * (1 - high) + low * (1 - low)) / 1000)
    assert (row["groups"], row["value"]) == (["b", "a"], pytest.approx(high - low))
    assert row["bound"] == pytest.approx(high - low + normal, abs=0.002) and 0.08 < row["bound"] <= 0.1


def test_too_few_items_say_how_many_are_needed_and_that_many_do():
    result = rba.calibrate(people(200), **PARITY)
    needed = result.certificate["items_needed"]
    assert result.feasible and result.certified is False and 500 < needed < 1000
    assert f"too few: about {needed} are needed" in result.certificate["verdict"]
    assert rba.calibrate(people(needed), **PARITY).certified


def test_a_limit_without_room_cannot_be_certified():
    certificate = rba.calibrate(people(200), require={"parity": 0}, confidence=0.9).certificate
    assert certificate["items_needed"] is None and "No number of items" in certificate["verdict"]


def test_held_out_items_test_the_rule_and_take_no_part_in_its_fit():
    same, other = (rba.calibrate(people(3000), holdout=people(3000, 1, x), **PARITY) for x in (1.0, 1.6))
    assert (same.certified, other.certified, same.certificate["tested_on"]) == (True, False, "holdout")
    assert np.array_equal(same.rule.offsets, other.rule.offsets)
    high, low = rates(other.rule, people(3000, 1, 1.6))
    assert other.certificate["requirements"][0]["value"] == pytest.approx(high - low)
    assert "held-out items may differ" in other.certificate["verdict"]


def test_held_out_names_are_matched_and_a_missing_group_fails():
    corpus, new = people(3000), people(3000, 1).parts[0]().structure
    turned = rba.Choice(
        new.scores[:, ::-1], labels=new.labels[::-1], groups=("b", "a"), group_codes=1 - new.group
    )
    straight, matched, lacking = (
        rba.calibrate(corpus, holdout=each, **PARITY).certificate
        for each in (new, turned, new.take(np.arange(0, 3000, 2)))
    )
    assert straight == matched and not lacking["certified"]


@pytest.mark.slow
def test_a_share_and_its_floor_have_exact_bounds():
    even = Reference.from_shares(["no", "yes"], ["a", "b"], [[0.5, 0.5]] * 2)
    corpus = replace(people(3000), reference=even)
    result = rba.calibrate(corpus, require={"shares": 0.1, "floor": 0.85}, labels=["yes"], confidence=0.9)
    high, low = (round(1500 * rate) for rate in rates(result.rule, corpus))
    # The risk is split among two edges and two floors.
    least = stats.binomtest(low, high + low, alternative="greater").proportion_ci(1 - 0.1 / 4).low
    assert result.certified and least >= 0.425
    assert [row["bound"] for row in result.certificate["requirements"]] == pytest.approx(
        [0.5 - least, 2 * least]
    )


@pytest.mark.slow
def test_a_certificate_is_rarely_wrong_where_a_rule_on_the_edge_often_is():
    population = Population(STUDIES[0])
    certified, meets = np.array([draw(population, i, held_out=False, confidence=0.95) for i in range(20)]).T
    usual = np.array([draw(population, seed, held_out=False, aim="edge")[1] for seed in range(20)])
    assert certified.all() and (~meets).sum() <= 2 and (~usual).sum() >= 5


@pytest.mark.parametrize(
    ("loading", "options", "cause"),
    [
        ({}, {"total": "keep"}, "cannot certify --total"),
        ({}, {"mode": "distribution"}, "cannot certify --mode distribution"),
        ({"weight": np.full(100, 2)}, {}, "cannot certify weighted items"),
        ({}, {"confidence": 95}, "such as 0.95, not 95"),
        ({}, {"confidence": 0}, "from 0.5 to below 1"),
    ],
)
def test_refusals(loading, options, cause):
    with pytest.raises(InputError, match=cause):
        rba.calibrate(people(100, **loading), **PARITY | options)


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "status"), [(0.05, 0), (0.005, 3)])
def test_the_command_exits_3_without_a_certificate(limit, status):
    words = f"calibrate --example income --require parity={limit} --confidence 0.95 --json"
    result = CliRunner().invoke(main, words.split())
    assert (result.exit_code, json.loads(result.stdout)["certified"]) == (status, not status)
