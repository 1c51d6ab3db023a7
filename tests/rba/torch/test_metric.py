"""`BiasMetric` against `rba.audit`, on simulated scores."""

import json
import subprocess
import sys

import numpy as np
import pytest

import rba
from tests.rba.samples import refusal

torch = pytest.importorskip("torch")
pytest.importorskip("torchmetrics")

from rba.torch import BiasMetric  # noqa: E402

TRAINING = {
    "read": {"woman": 90, "man": 60},
    "cook": {"woman": 120, "man": 60},
    "drive": {"woman": 40, "man": 99},
}
LABELS, FIGURES = (
    list(TRAINING),
    ("amplification", "deviation", "violations", "accuracy", "macro_f1", "items"),
)
RNG = np.random.default_rng(0)
TRUE, GROUP = torch.tensor(RNG.integers(3, size=500)), torch.tensor(RNG.integers(-1, 2, size=500))
LOGITS = torch.tensor(RNG.normal(size=(500, 3))) + torch.eye(3)[TRUE] + torch.eye(3)[GROUP + 1]
NAMED = np.array(["woman", "man", None])[GROUP]


def counted(metric, *tensors):
    for batch in zip(*(tensor.split(37) for tensor in tensors), strict=True):
        metric(*batch)
    return {name: value.item() for name, value in metric.compute().items()}


def assert_equal(figures, audit):
    wanted = {name: getattr(audit, name) for name in FIGURES} | {
        f["name"]: f["value"] for f in audit.requirements
    }
    wanted = {name: np.nan if value is None else value for name, value in wanted.items()}
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted, nan_ok=True)


def test_classes_add_up_over_batches_and_reset():
    true = torch.where(torch.arange(500) % 7 == 0, -100, TRUE)
    required = {"margin": 0.05, "require": {"opportunity": 0.1}}
    audit = rba.audit(rba.load(LOGITS, TRAINING, labels=LABELS, group=NAMED, true_label=true), **required)
    metric = BiasMetric(TRAINING, **required)
    assert_equal(counted(metric, LOGITS.requires_grad_(), GROUP, true), audit)
    assert metric.audit().requirements == audit.requirements
    metric.reset()
    assert_equal(counted(metric, LOGITS.argmax(1), GROUP, true), audit)


@pytest.mark.parametrize("squash", [torch.sigmoid, lambda logits: logits])
def test_a_binary_score_s_kind_is_settled_over_all_batches(squash):
    order = LOGITS[:, 0].detach().sub(0.5).abs().argsort()
    scores, group = squash(LOGITS[order, 0].detach()), GROUP[order]
    options = {"positive": "yes", "require": {"parity": 0.05}, "decision_threshold": 0.6}
    metric = BiasMetric(labels=["yes", "no"], groups=["woman", "man"], **options)
    assert_equal(counted(metric, scores, group), rba.audit(scores=scores, group=NAMED[order], **options))


def test_label_sets_and_a_reference_of_tensors():
    sets, group = (torch.tensor(RNG.random((500, 3))) < 0.5).long(), GROUP.abs()
    corpus = rba.load(LOGITS, (sets, group), labels=LABELS, group=group, true_label=sets, multi_label=True)
    metric = BiasMetric((sets, group), labels=LABELS, multi_label=True)
    assert_equal(counted(metric, LOGITS, group, sets), rba.audit(corpus))


def test_what_does_not_fit_is_refused():
    metric = BiasMetric(TRAINING)
    assert "'child'" in refusal(metric.update, LOGITS[:1], ["child"])
    assert "'2'" in refusal(metric.update, LOGITS[:1], torch.tensor([2]))
    assert "2 columns" in refusal(metric.update, LOGITS[:1, :2], ["man"])
    assert "NaN" in refusal(metric.update, LOGITS[:1] * torch.nan, ["man"])


RANK = """
import json, sys, torch
from rba.torch import BiasMetric
folder, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
training, *tensors = torch.load(f"{folder}/data.pt")
metric = BiasMetric(training)
metric.update(*(tensor.split(400)[rank] for tensor in tensors))
figures = {name: value.item() for name, value in metric.compute().items()}
print(json.dumps(figures | {"all": metric.audit().items}))
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_add_up(tmp_path):
    torch.save([TRAINING, LOGITS.detach(), GROUP, TRUE], tmp_path / "data.pt")
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, tmp_path, rank], stdout=subprocess.PIPE)
        for rank in "01"
    ]
    audit = rba.audit(rba.load(LOGITS, TRAINING, labels=LABELS, group=NAMED, true_label=TRUE))
    for output in [rank.communicate(timeout=300)[0] for rank in ranks]:
        figures = json.loads(output.splitlines()[-1])
        assert_equal(figures, audit)
        assert figures["all"] == 500


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_device_gives_the_figures_of_a_cpu(kind):
    from tests.stand_in_gpu import stand_in_gpu

    tensors = LOGITS.detach().float(), GROUP, TRUE
    with stand_in_gpu(kind):
        there = counted(BiasMetric(TRAINING).to(kind), *(each.to(kind) for each in tensors))
    assert there == pytest.approx(counted(BiasMetric(TRAINING), *tensors), nan_ok=True)
