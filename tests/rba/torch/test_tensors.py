"""Tensors and Hugging Face objects as input. The scores are simulated."""

import subprocess
import sys

import numpy as np
import pytest

import rba
from tests.rba.samples import refusal

torch = pytest.importorskip("torch")

NAMES = ["cook", "drive", "read"]
ID2LABEL = {2: "read", 0: "cook", 1: "drive"}
RNG = np.random.default_rng(0)
TRUE, GROUP = torch.tensor(RNG.integers(3, size=300)), torch.tensor(RNG.integers(2, size=300))
LOGITS = (
    (torch.tensor(RNG.normal(size=(300, 3))) + 2 * torch.eye(3)[TRUE]).to(torch.bfloat16).requires_grad_()
)
ARRAY = LOGITS.detach().float().numpy()


def figures(corpus):
    audit = rba.audit(corpus)
    return audit.amplification, audit.accuracy, audit.items, audit.constrained


@pytest.fixture(scope="module")
def expected():
    true, group = np.array(NAMES)[TRUE], GROUP.numpy()
    found = figures(rba.load(ARRAY, (true, group), labels=NAMES, group=group, true_label=true))
    assert found[2:] == (300, 3)
    return found


@pytest.mark.parametrize("form", [lambda t: t, lambda t: list(t.split(64)), lambda t: t.split(1), list])
@pytest.mark.parametrize("labels", [NAMES, ID2LABEL])
def test_tensors_are_taken_as_a_loop_has_them(form, labels, expected):
    logits, true, group = map(form, (LOGITS, TRUE, GROUP))
    assert figures(rba.load(logits, (true, group), labels=labels, group=group, true_label=true)) == expected


def test_a_loader_s_batches_of_names_and_its_ignored_labels():
    names = [tuple("fm"[g] for g in batch) for batch in GROUP.split(64)]
    true = torch.where(torch.arange(300) < 100, -100, TRUE)
    corpus = rba.load(list(LOGITS.split(64)), (true, names), labels=NAMES, group=names, true_label=true)
    assert (corpus.reference.labels, corpus.reference.groups) == (tuple(NAMES), ("f", "m"))
    assert rba.audit(corpus).accuracy == pytest.approx((ARRAY.argmax(1) == TRUE.numpy())[100:].mean())


def test_audits_rules_and_structures_take_tensors():
    decided = LOGITS.argmax(1)
    audit = rba.audit(decided, (TRUE, GROUP), group=GROUP, true_label=TRUE)
    assert audit.accuracy == pytest.approx((decided == TRUE).double().mean().item())
    rule = rba.calibrate(rba.load(LOGITS, (TRUE, GROUP), labels=NAMES, group=GROUP), margin=0.01).rule
    direct = rba.calibrate(LOGITS, (TRUE, GROUP), labels=ID2LABEL, group=GROUP, margin=0.01).rule
    assert direct.offsets.tolist() == rule.offsets.tolist()
    wanted = rule.apply(ARRAY, group=GROUP.tolist()).labels.tolist()
    assert rule.apply(LOGITS, group=GROUP, id=torch.arange(300)).labels.tolist() == wanted
    assert rule.apply(LOGITS[0], group=GROUP[0]).labels.tolist() == wanted[:1]
    assert rule.apply(rba.Choice(LOGITS, labels=NAMES, groups=[0, 1], group=GROUP)).labels.tolist() == wanted


def test_a_pipeline_s_output_is_aligned_by_label(expected):
    chances = torch.tensor(ARRAY).double().softmax(1).tolist()
    ranked = [sorted(zip(NAMES, row, strict=True), key=lambda pair: -pair[1]) for row in chances]
    every = [[{"label": name, "score": p} for name, p in row] for row in ranked]
    zero_shot = [
        {"sequence": "", "labels": [n for n, _ in row], "scores": [p for _, p in row]} for row in ranked
    ]
    beside = {"reference": (TRUE, GROUP), "labels": ID2LABEL, "group": GROUP, "true_label": TRUE}
    assert figures(rba.load(every, **beside)) == figures(rba.load(zero_shot, **beside)) == expected
    assert "top_k=None" in refusal(rba.load, [row[0] for row in every], **beside)
    two = rba.load([{"label": "no", "score": 0.8}] * 2, labels=["no", "yes"], group=["f", "m"])
    assert np.exp(two.parts[0]().structure.scores[0]) == pytest.approx([0.8, 0.2])


def test_a_data_set_gives_its_classes_by_name_and_its_rows_in_their_order(expected):
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict(
        {"label": TRUE.tolist(), "sex": GROUP.tolist(), "logits": ARRAY.tolist()}
    )
    data = data.cast_column("label", datasets.ClassLabel(names=NAMES))
    data = (
        data.cast_column("sex", datasets.ClassLabel(names=["f", "m"]))
        .select(range(299, -1, -1))
        .with_format("torch")
    )
    corpus = rba.load(data, data, group="sex", labels=NAMES)
    assert corpus.reference.groups == ("f", "m") and figures(corpus) == expected
    columns = {"group": data["sex"], "true_label": data["label"]}
    assert figures(rba.load(ARRAY[::-1], corpus, labels=NAMES, **columns)) == expected
    assert "dataset['test']" in refusal(rba.load, datasets.DatasetDict(test=data))


def test_loading_and_applying_import_no_torch():
    code = (
        "import sys, rba; rba.load([[1., 0.], [0., 1.]], labels={0: 'x', 1: 'y'}, group=['f', 'm'])\n"
        "rba.Rule; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
