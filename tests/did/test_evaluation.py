import numpy as np
import pytest
import torch

import did
from did.evaluation import measure
from rba.core.errors import InputError


@pytest.fixture(scope="module")
def hmlp():
    data = did.read_data(distribution="hmlp")
    return data, did.train(data, method="erm", steps=1).model.origin


def test_a_pure_color_classifier(digits):
    origin = did.train(digits, method="erm", steps=1).model.origin
    figures = measure(origin, digits, "test", digits.split("test").attributes)
    assert figures["accuracy"] == pytest.approx(
        {
            "aligned": 1,
            "conflicting": 0,
            "neutral": None,
            "rare": 0,
            "average": 0.1,
            "balanced": 0.1,
            "worst_group": 0,
        }
    )
    # Ten cells rise by 0.9 and ninety fall by 0.1, all in the direction of training.
    assert figures["directional_amplification"] == pytest.approx(0.18)


def test_the_rare_group_of_hmlp_hides_among_the_neutral(hmlp):
    data, origin = hmlp
    test = data.split("test")
    accuracy = measure(
        origin, data, "test", np.where((test.labels == 0) & (test.attributes != 0), 1, test.labels)
    )["accuracy"]
    assert (accuracy["aligned"], accuracy["conflicting"], accuracy["rare"], accuracy["worst_group"]) == (
        1,
        1,
        0,
        0,
    )
    assert accuracy["neutral"] == pytest.approx(0.9, abs=0.005)


def test_a_perfect_classifier_amplifies_nothing(hmlp):
    data, origin = hmlp
    figures = measure(origin, data, "test", data.split("test").labels)
    assert set(figures["accuracy"].values()) == {1} and figures["directional_amplification"] == 0


def items(*cells):
    return [(torch.zeros(2), label, attribute) for label, attribute, count in cells for _ in range(count)]


@pytest.fixture(scope="module")
def pets():
    train = items(("cat", "sofa", 45), ("cat", "lawn", 5), ("dog", "sofa", 5), ("dog", "lawn", 45))
    return did.train(train, model="mlp", method="erm", steps=1)


def test_the_bias_of_the_users_training_set(pets):
    assert pets.summary["magnitude"] == pytest.approx({"lawn": 0.5108, "sofa": 0.5108}, abs=1e-4)
    assert pets.summary["prevalence"] == 1
    assert any("training items" in note for note in pets.summary["notes"])


def test_new_data_aligns_by_name(pets):
    data = did.from_datasets(test=items(("Dog", "SOFA", 2), ("Dog", "beach", 1), ("Dog", None, 1)))
    figures = measure(pets.model.origin, data, "test", np.array([0, 1, 1, 1]))
    assert figures["cells"] == [
        {"label": "dog", "group": "sofa", "items": 2, "accuracy": 0.5},
        {"label": "dog", "group": "beach", "items": 1, "accuracy": 1},
    ]
    assert [figures["accuracy"][kind] for kind in ("aligned", "conflicting", "neutral", "average")] == [
        None,
        0.5,
        1,
        0.75,
    ]


def test_without_an_attribute_the_worst_is_a_class(pets):
    data = did.from_datasets(test=items(("cat", None, 3), ("dog", None, 1)))
    figures = measure(pets.model.origin, data, "test", np.zeros(4, int))
    assert [figures["accuracy"][kind] for kind in ("average", "balanced", "worst_class")] == [0.75, 0.5, 0]
    assert figures["accuracy"]["worst_group"] is None
    assert figures["directional_amplification"] is None


def test_an_unknown_class_or_shape_is_refused(pets):
    with pytest.raises(InputError, match="class 'fox'"):
        did.evaluate(pets.model, did.from_datasets(test=items(("fox", None, 1))))
    with pytest.raises(InputError, match=r"shape \[3\].*\[2\]"):
        did.predict(pets.model, [torch.zeros(3)])


def test_predict_needs_no_labels(pets):
    images = torch.tensor([[0.5, -1.0], [2.0, 0.25], [-0.75, 0.0]])
    expected = pets.model(images).log_softmax(1).detach().numpy()
    assert did.predict(pets.model, list(images)) == pytest.approx(expected)
