"""Objects that users pickled with earlier releases, on simulated data, still load and work."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import rba

FOLDER = Path(__file__).parents[1] / "formats" / "pickles-v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["classifier", "classifier-with-corpus"])
def test_a_pickled_classifier_predicts_as_it_did_and_can_be_fitted_again(name):
    base = pytest.importorskip("sklearn.base")
    model, (X, group, predicted) = unpickled(name), (EXPECTED[key] for key in ("X", "group", "predicted"))
    assert model.predict(X, sensitive_features=group).tolist() == predicted
    again = base.clone(model).set_params(min_count=5, margin=0.2).fit(X, predicted, sensitive_features=group)
    assert again.calibration_.feasible
    assert pickle.loads(pickle.dumps(model)).predict(X, sensitive_features=group).tolist() == predicted


def test_a_pickled_corpus_calibrates_as_it_did():
    pytest.importorskip("sklearn")
    result = rba.calibrate(unpickled("classifier-with-corpus").reference, margin=0.02)
    assert result.score_lost == pytest.approx(EXPECTED["score_lost"], rel=1e-3)


def test_a_pickled_calibration_prints_and_saves(tmp_path):
    result = unpickled("calibration")
    assert result.feasible and result.predictions.labels.tolist() == EXPECTED["labels"]
    assert "Met" in str(result)
    result.save(tmp_path / "out")
    assert rba.Rule.load(tmp_path / "out" / "rule.json").offsets.tolist() == result.rule.offsets.tolist()


SECOND = FOLDER.with_name("pickles-v2")
ANSWERS = json.loads((SECOND / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", ANSWERS["predicted"])
def test_the_second_release_s_classifiers_answer_as_they_did(name):
    pytest.importorskip("sklearn")
    model, X = pickle.loads((SECOND / "classifiers.pickle").read_bytes())[name], np.array(ANSWERS["X"])
    assert model.predict(X).tolist() == ANSWERS["predicted"][name]
    assert model.predict_proba(X[:5]) == pytest.approx(np.array(ANSWERS["probabilities"][name]))
    assert pickle.loads(pickle.dumps(model)).predict(X).tolist() == ANSWERS["predicted"][name]


def test_a_pickled_default_margin_is_still_not_required_beside_a_rate():
    base = pytest.importorskip("sklearn.base")
    models = pickle.loads((SECOND / "classifiers.pickle").read_bytes())
    again = base.clone(models["parity"]).fit(np.array(ANSWERS["X"]), ANSWERS["y"])
    assert again.calibration_.constraints["require"] == {"parity": 0.02}
    assert models["search"].score(np.array(ANSWERS["X"]), ANSWERS["y"]) < 0
    result = rba.calibrate(models["with-corpus"].reference, require={"parity": 0.02})
    assert result.score_lost == pytest.approx(ANSWERS["score_lost"])


def test_the_second_release_s_calibration_prints_and_saves(tmp_path):
    result = pickle.loads((SECOND / "calibration.pickle").read_bytes())
    assert result.feasible and result.predictions.labels.tolist() == ANSWERS["labels"]
    assert "parity" in str(result)
    result.save(tmp_path / "out")
    assert rba.Rule.load(tmp_path / "out" / "rule.json").cutoffs == result.rule.cutoffs


@pytest.mark.parametrize(
    "name",
    [
        *(
            "auditing.results.Bias",
            "balancing.result.Balance",
            "calibration.sweeping.Sweep",
            "core.doubts.Doubt",
        ),
        *("comparing.result.ModelComparison", "language.mentions.Mentions", "monitoring.result.Monitoring"),
        *("structures.chain.Chain", "structures.candidates.Candidates", "structures.multilabel.MultiLabel"),
    ],
)
def test_the_other_public_classes_are_found_where_a_pickle_looks(name):
    module, _, kind = name.rpartition(".")
    assert pickle.loads(f"crba.{module}\n{kind}\n.".encode()).__name__ == kind
