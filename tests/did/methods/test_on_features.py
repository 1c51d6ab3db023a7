"""What each method achieves, and what the run then says, on simulated features."""

import numpy as np
import pytest
import torch

import did
from did.losses import balancing
from did.methods import METHODS
from did.methods.baselines import WorstGroupLoss
from did.methods.two_stage import XRM
from rba.core.errors import InputError
from tests.did import simulated

QUICK = {"steps": 40, "learning_rate": 0.1}


@pytest.fixture
def read(tmp_path):
    return lambda **options: did.read_data(features=simulated.save(tmp_path / "f.npz", **options))


@pytest.mark.parametrize("method", ["adjusted", "jtt", "afr", "xrm", "dfr", "groupdro", "group-adjusted"])
@pytest.mark.slow
def test_a_method_lifts_the_worst_group(method, read):
    data = read(sizes=(2000, 120, 400))
    erm, ours = (did.train(data, method=name, **QUICK).summary["accuracy"] for name in ("erm", method))
    assert ours["worst_group"] > erm["worst_group"] + 0.1


@pytest.mark.slow
def test_xrms_twins_learn_the_labels_before_they_flip_them(read):
    found = []

    class Watched(XRM):
        def after_warmup(self, batches):
            super().after_warmup(batches)
            found.append((self.worst_group.cells >= self.classes).float().mean().item())

    for seed in range(4):
        did.train(read(), method=Watched, steps=150, seed=seed)
    assert max(found) < 0.12  # One item in twenty breaks the shortcut.


@pytest.mark.slow
def test_afr_keeps_what_its_first_fit_knows_of_wide_features(read):
    found = simulated.arrays(agreement=0.5, sizes=(1000, 120, 2000))
    wide = np.c_[found["features"], np.random.default_rng(1).normal(size=(3120, 100))]
    data = read(agreement=0.5, sizes=(1000, 120, 2000), changes={"features": wide}, without=["destroyed"])
    erm, afr = (did.train(data, method=name).summary["accuracy"]["average"] for name in ("erm", "afr"))
    assert afr > erm - 0.06


def test_balancing_gives_each_cell_the_same_sum():
    assert balancing(torch.tensor([0, 0, 0, 2]), 3).tolist() == pytest.approx([2 / 3, 2 / 3, 2 / 3, 2])
    assert balancing(torch.tensor([0, 0, 1]), 2, torch.tensor([1.0, 3, 9])).tolist() == [0.375, 1.125, 1.5]
    assert balancing(torch.tensor([[0, 1], [0, 0]]), 2).tolist() == [[1, 1], [1, 1]]


def test_groupdro_moves_its_weight_to_the_worst_group():
    losses, rows = torch.tensor([1.0, 1, 1, 3]), torch.arange(4)
    worst_group = WorstGroupLoss(torch.tensor([0, 0, 0, 2]), 3, lambda values: values)
    shares = torch.tensor([0.01, 0.03]).softmax(0)
    assert worst_group(losses, rows).total == pytest.approx(shares @ torch.tensor([1.0, 3]))
    for _ in range(300):
        total = worst_group(losses, rows).total
    assert total == pytest.approx(3, abs=0.01)


def test_balanced_finds_a_rare_class_that_erm_gives_up(read):
    found = simulated.arrays(agreement=0.5)
    rare = (found["split"] == "train") & (found["label"] == "dog") & (np.arange(920) % 38 != 1)
    data = read(
        agreement=0.5, changes={"split": np.where(rare, "dev", found["split"])}, without=["attribute"]
    )
    erm, ours = (did.train(data, method=name, **QUICK).summary["accuracy"] for name in ("erm", "balanced"))
    assert ours["worst_class"] > erm["worst_class"] + 0.2


@pytest.mark.slow
def test_no_item_is_adjusted_by_a_head_that_saw_it(read):
    """Wide noise can be learnt by heart, and says nothing of an item that was not."""
    noise = np.random.default_rng(1).normal(size=(2, 920, 300))
    run = did.train(read(changes={"features": noise[0], "destroyed": noise[1]}), **QUICK)
    assert run.log[-1]["weight_all"] == pytest.approx(0.5, abs=0.05) and run.summary["typical"] is None


@pytest.mark.parametrize(
    "options, learnt, words",
    [
        ({}, "shortcut", None),
        ({"without": ["attribute"]}, "shortcut", None),
        ({"agreement": 0.5}, "none", "no shortcut"),
        ({"agreement": 0.5, "leak": 1}, "class", "class survives destruction"),
        ({"agreement": 0.5, "leak": 1, "without": ["attribute"]}, "class or shortcut", "Either the class"),
    ],
)
@pytest.mark.slow
def test_the_run_says_what_the_biased_network_has_learnt(options, learnt, words, read):
    data = read(**options)
    summary, erm = (did.train(data, method=name, **QUICK).summary for name in ("adjusted", "erm"))
    assert summary["biased_network"]["learnt"] == learnt
    assert summary["biased_network"]["erm_accuracy"] == erm["by_weights"]["average"]["dev"]
    assert (summary["typical"] is None) == (learnt in ("none", "class"))
    assert words is None or words in " ".join(summary["notes"])
    if learnt == "none":
        assert summary["accuracy"]["average"] == pytest.approx(erm["accuracy"]["average"], abs=0.01)


@pytest.mark.slow
def test_only_a_run_whose_loss_still_falls_is_called_undertrained(read):
    runs = (
        did.train(read(), method="erm", steps=steps, learning_rate=rate)
        for steps, rate in ((20, 0.03), (80, 0.1))
    )
    assert ["undertrained" in " ".join(run.summary["notes"]) for run in runs] == [True, False]


def test_a_class_that_survives_destruction_is_not_discounted(read):
    """The view is a noisy copy of the class, and the intact features a clear one."""
    found = simulated.arrays(agreement=0.5, leak=1)
    found["features"][:, 0] += 2 * (found["label"] == "dog")
    data = read(agreement=0.5, leak=1, changes={"features": found["features"]}, without=["attribute"])
    erm, default = (did.train(data, method=name, **QUICK).summary for name in ("erm", None))
    assert default["biased_network"]["strength"] == 0 and "not adjusted" in " ".join(default["notes"])
    assert default["accuracy"]["average"] == pytest.approx(erm["accuracy"]["average"], abs=0.005)
    assert did.train(read(), **QUICK).summary["biased_network"]["strength"] == 1


def test_an_empty_cell_is_named(read):
    found = simulated.arrays()
    moved = (found["split"] == "test") & (found["label"] == "cat") & (found["attribute"] == "lawn")
    data = read(changes={"split": np.where(moved, "dev", found["split"])})
    run = did.train(data, method="erm", steps=1)
    for figures in (run.summary, did.evaluate(run.model, data)):
        assert figures["empty_cells"] == [{"label": "cat", "group": "lawn"}]
        assert any("(cat, lawn)" in note and "3 of 4 cells" in note for note in figures["notes"])
    assert did.evaluate(run.model, data, split="dev")["empty_cells"] == []


def test_dfr_reads_only_the_dev_items_that_have_an_attribute(read):
    found = simulated.arrays()
    known = (found["split"] == "dev") & (np.arange(920) < 480)
    flipped = np.where(known | (found["split"] == "test"), found["label"], found["label"][::-1])
    changes = {"attribute": np.where(known, found["attribute"], "")}
    a, b = (
        did.train(read(changes=changes | more), method="dfr", steps=5) for more in ({}, {"label": flipped})
    )
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("method", ["dfr", "afr"])
@pytest.mark.slow
def test_only_the_last_layer_is_fitted_again(method, digits, tmp_path):
    did.train(digits, method=method, model="cnn", steps=2, batch_size=16, out=tmp_path)
    before = did.load(tmp_path, weights="last").network
    run = did.train(digits, method=method, model="cnn", steps=4, batch_size=16, out=tmp_path, resume=True)
    after = did.load(tmp_path, weights="last").network
    torch.testing.assert_close(before[0].state_dict(), after[0].state_dict(), rtol=0, atol=0)
    assert run.model.step == 4 and not torch.equal(before[1].weight, after[1].weight)


def test_a_plug_in_reads_the_attribute(read):
    class Reader(METHODS["erm"]):
        def __init__(self, setup):
            super().__init__(setup)
            seen.append(setup)

        def loss(self, batch):
            seen.append(batch)
            return super().loss(batch)

    seen, data = [], read()
    did.train(data, method=Reader, steps=1, batch_size=9)
    setup, batch = seen
    assert setup.values == 2 and setup.attributes.tolist() == data.split("train").attributes.tolist()
    assert torch.equal(batch.attributes, setup.attributes[batch.rows])


@pytest.mark.parametrize("method", [name for name, kind in METHODS.items() if kind.takes_label_sets])
@pytest.mark.slow
def test_label_sets_train_and_load(method, read, tmp_path):
    data = read(changes=simulated.label_sets())
    run = did.train(data, method=method, steps=20, learning_rate=0.1, out=tmp_path / "run")
    model, test = did.load(tmp_path / "run"), data.split("test")
    logits = model(test.images.values).detach()
    assert (
        model.classes == ("big", "cat", "dog")
        and np.mean((logits.numpy() > 0)[:, 0] == test.labels[:, 0]) > 0.75
    )
    assert run.summary["accuracy"]["average"] == pytest.approx(np.mean((logits.numpy() > 0) == test.labels))
    np.testing.assert_allclose(np.exp(did.predict(model, data)), logits.sigmoid(), atol=1e-6)


@pytest.mark.parametrize(
    "data, options, message",
    [
        ({"without": ["attribute"]}, {"method": "groupdro"}, "attribute of train items"),
        ({"without": ["attribute"]}, {"method": "dfr"}, "attribute of dev items"),
        ({"without": ["destroyed"]}, {"method": "adjusted"}, "needs destroyed views"),
        ({"changes": simulated.label_sets()}, {"method": "lff"}, "--tag"),
        ({}, {"destroy": "patch-shuffle"}, "choose from none, stored"),
        ({}, {"model": "cnn"}, "reads images"),
        ({}, {"augment": "crop"}, "not for frozen features"),
        ({}, {"weight_decay": -1}, "weight decay"),
    ],
)
def test_what_does_not_fit_the_data_is_refused(data, options, message, read):
    with pytest.raises(InputError, match=message):
        did.train(read(**data), **options)


@pytest.mark.slow
def test_the_scale_of_a_feature_does_not_matter(read):
    found = simulated.arrays()
    scaled = {
        name: found[name] * [1e6, 1e-6, 1, 1, 1, 0] + [0, 0, 50, 0, 0, 7]
        for name in ("features", "destroyed")
    }
    plain = {name: found[name] * [1, 1, 1, 1, 1, 0] for name in scaled}
    a, b = (did.train(read(changes=changes), steps=10).summary["accuracy"] for changes in (plain, scaled))
    assert a == pytest.approx(b, abs=0.011)


@pytest.mark.parametrize("method", ["adjusted", "xrm", "dfr", "afr"])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_result(method, read, tmp_path, monkeypatch):
    monkeypatch.setattr("did.training.supervisor.SAVE_SECONDS", -1.0)
    monkeypatch.setattr("did.training.supervisor.SAVE_SHARE", -1.0)

    def stop(done, total):
        if done == total - 1:
            raise KeyboardInterrupt

    data, options = read(), {"method": method, "steps": 12, "batch_size": 32, "weights": "best"}
    with pytest.raises(KeyboardInterrupt):
        did.train(data, **options, out=tmp_path / "run", progress=stop)
    whole, resumed = did.train(data, **options), did.train(data, **options, out=tmp_path / "run", resume=True)
    torch.testing.assert_close(whole.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0)
