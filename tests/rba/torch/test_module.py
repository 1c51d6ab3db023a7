"""`Rule.to_module` against `Rule.apply`, for rules with random terms."""

from dataclasses import replace

import numpy as np
import pytest

import rba
from tests.rba.samples import refusal

torch = pytest.importorskip("torch")

ITEMS = 400
BINARY = {"labels": ("no", "yes"), "positive": "yes"}
RULES = {
    "classes": {},
    "probabilities": {"score_kind": "probability", "objective": "accuracy", "temperature": 0.2},
    "numbered groups": {"groups": ("1", "2", "7")},
    "bands": {"groups": ("40 to under 60", "60 and over", "under 40"), "edges": {"": (40.0, 60.0)}},
    "blind": {"blind": True, "objective": "accuracy"},
    "sets": {"multi_label": True, "thresholds": {"x": 0.3}, "objective": "accuracy", "temperature": 0.1},
    "binary": BINARY | {"score_kind": "probability", "thresholds": {"yes": 0.3}, "lower_is_better": True},
    "pairs": {
        "labels": ("yes", "no"),
        "positive": "yes",
        "thresholds": {"yes": 0.6},
        "objective": "accuracy",
    },
    "points": BINARY
    | {"score_kind": "points", "points": (660.0, 0.02), "thresholds": {"yes": 0.8}, "objective": "accuracy"},
    "decisions": BINARY | {"score_kind": "decision", "objective": "accuracy", "temperature": 0.5, "seed": 3},
}


def case(name):
    rng = np.random.default_rng(0)
    terms = {"labels": tuple("xyz"), "groups": tuple("abc"), "draws": "polynomial"} | RULES[name]
    width = len(terms["labels"])
    offsets, slopes = rng.normal(0, 0.3, (2, width, 3))
    rule = rba.Rule(offsets=offsets, slopes=slopes, ungrouped=rng.normal(0, 0.3, width), **terms)
    logits = torch.tensor(rng.normal(size=(ITEMS, width)), dtype=torch.float32)
    one = logits[:, 0]
    scores = {
        "probabilities": logits.softmax(1),
        "binary": one.sigmoid(),
        "points": 660 + 50 * one,
        "decisions": (one > 0).float(),
    }
    group = torch.tensor(rng.integers(-1, 3, ITEMS))
    beside = {"group": np.array([*rule.groups, None])[group]}
    if name == "numbered groups":
        group = torch.tensor([1, 2, 7, -1])[group]
    elif name == "bands":
        group = torch.tensor([40.0, 60.0, 39.5, torch.nan])[group]
    elif name == "blind":
        group = torch.tensor(rng.dirichlet([1, 1, 1], ITEMS))
        beside = {"membership": group}
    return rule, scores.get(name, logits), group, beside


def labels_of(rule, adjusted):
    if rule.multi_label:
        return [tuple(np.array(rule.labels)[on].tolist()) for on in (adjusted > 0).numpy()]
    return [rule.labels[i] for i in adjusted.argmax(1)]


@pytest.mark.parametrize("name", RULES)
def test_the_module_decides_as_the_rule_does(name):
    rule, scores, group, beside = case(name)
    module, wanted = rule.to_module().to(torch.bfloat16), rule.apply(scores, **beside).labels.tolist()
    assert (
        labels_of(rule, module(scores, group)) == labels_of(rule, module(scores, *beside.values())) == wanted
    )


@pytest.mark.parametrize(
    "name",
    [name if name == "probabilities" else pytest.param(name, marks=pytest.mark.slow) for name in RULES],
)
def test_the_export_decides_as_the_rule_does_on_a_batch_of_any_size(name):
    rule, scores, group, beside = case(name)
    ids = torch.tensor(
        np.random.default_rng(1).integers(-(10**18), 10**18, ITEMS) // 10 ** (np.arange(ITEMS) % 19)
    )
    example, rows = tuple(each[:5].clone() for each in (scores, group, ids)), {0: torch.export.Dim("rows")}
    exported = torch.export.export(rule.to_module(), example, dynamic_shapes=(rows,) * 3).module()
    assert (
        labels_of(rule, exported(scores, group, ids)) == rule.apply(scores, id=ids, **beside).labels.tolist()
    )
    if name == "probabilities":
        with pytest.raises(IndexError):
            exported(scores, group + 5, ids)


def test_what_the_rule_refuses_the_module_refuses():
    rule, scores, group, beside = case("probabilities")
    assert "not among" in refusal(rule.to_module(), scores, group + 5)
    assert 'score_kind="logit"' in refusal(rule.to_module(), scores.log(), group)
    assert "allow_unmet" in refusal(replace(rule, status="infeasible").to_module)
    as_logits = rule.to_module(score_kind="logit")(scores.log(), group)
    assert labels_of(rule, as_logits) == rule.apply(scores, **beside).labels.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("moved", [False, True])
def test_the_module_decides_on_the_device_of_the_scores(kind, moved):
    from tests.stand_in_gpu import stand_in_gpu

    for name in RULES:
        rule, scores, group, beside = case(name)
        with stand_in_gpu(kind):
            module = rule.to_module().to(kind if moved else "cpu")
            adjusted = module(scores.to(kind), (group.float() if name == "blind" else group).to(kind))
            assert adjusted.device.type == kind
            assert labels_of(rule, adjusted.cpu()) == rule.apply(scores, **beside).labels.tolist()
