import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import rba
from rba.sklearn import RBAClassifier
from tests.rba.calibration import loans

TRAIN, NEW = loans.sample(1200), loans.sample(3000, seed=1)
X, X_NEW = np.log(TRAIN.p), np.log(NEW.p)


def wrapped(**options):
    return RBAClassifier(LogisticRegression(), cv=2, **options)


@pytest.fixture(scope="module")
def model():
    return wrapped().fit(X, TRAIN.truth, sensitive_features=TRAIN.group)


def predict(model):
    return model.predict(X_NEW, sensitive_features=NEW.group)


def test_it_lowers_amplification_on_new_items(model):
    before, after = (
        rba.audit(labels, (TRAIN.truth, TRAIN.group), group=NEW.group).amplification
        for labels in (model.estimator_.predict(X_NEW), predict(model))
    )
    assert abs(after) < 0.3 * before
    assert model.score(X_NEW, NEW.truth, sensitive_features=NEW.group) == np.mean(predict(model) == NEW.truth)
    probabilities = model.predict_proba(X_NEW, sensitive_features=NEW.group)
    assert np.array_equal(model.classes_[probabilities.argmax(axis=1)], predict(model))
    assert np.allclose(probabilities.sum(axis=1), 1)


def test_it_survives_pickling_and_cloning(model):
    assert np.array_equal(predict(pickle.loads(pickle.dumps(model))), predict(model))
    fresh = clone(model)
    with pytest.raises(NotFittedError):
        predict(fresh)
    assert np.array_equal(predict(fresh.fit(X, TRAIN.truth, sensitive_features=TRAIN.group)), predict(model))
    assert not hasattr(model.estimator, "coef_")


def test_it_works_in_a_pipeline_and_a_search(model):
    pipeline = make_pipeline(StandardScaler(), wrapped())
    pipeline.fit(X, TRAIN.truth, rbaclassifier__sensitive_features=TRAIN.group)
    assert np.mean(predict(pipeline) == predict(model)) > 0.95
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"rbaclassifier__margin": [0.1, 1]}, cv=2, error_score="raise")
        search.fit(X, TRAIN.truth, sensitive_features=TRAIN.group)
    assert len(set(search.cv_results_["mean_test_score"])) == 2


def test_a_fitted_classifier_is_left_as_it_is():
    fitted = LogisticRegression().fit(X_NEW, NEW.truth)
    weights = fitted.coef_.copy()
    models = RBAClassifier(fitted, prefit=True), clone(RBAClassifier(FrozenEstimator(fitted)))
    first, second = (predict(model.fit(X, TRAIN.truth, sensitive_features=TRAIN.group)) for model in models)
    assert np.array_equal(first, second)
    assert np.array_equal(fitted.coef_, weights)


@pytest.mark.parametrize("classes", [[2, 10, -1], [0.0, 1.0, 2.0], [True, False, False], ["a", "A", "id"]])
def test_classes_keep_their_type(classes):
    y = np.array(classes)[np.unique(TRAIN.truth, return_inverse=True)[1]]
    predicted = (
        wrapped()
        .fit(X, y, sensitive_features=TRAIN.group == "man")
        .predict(X, sensitive_features=TRAIN.group == "man")
    )
    assert (predicted.dtype, set(predicted)) == (y.dtype, set(y))


def test_label_sets_and_intersections():
    y = np.column_stack([TRAIN.truth != "deny", TRAIN.truth != "grant"]).astype(int)
    groups = pd.DataFrame({"sex": TRAIN.group, "old": np.arange(len(X)) % 2})
    model = RBAClassifier(MultiOutputClassifier(LogisticRegression()), cv=2, margin=0.02)
    on = model.fit(X, y, sensitive_features=groups).predict(X, sensitive_features=groups.to_dict("list"))
    assert (on.shape, len(model.rule_.groups)) == (y.shape, 4)
    assert rba.audit(on, (y, groups), group=groups).deviation < model.calibration_.before.deviation


def test_it_refuses_or_warns(model):
    frame, shuffled = pd.DataFrame(X), pd.Series(TRAIN.group).sample(frac=1, random_state=0)
    with pytest.raises(rba.InputError, match="sensitive_features="):
        model.predict(X)
    with pytest.raises(rba.InputError, match="'child'"):
        model.predict(X[:1], sensitive_features=["child"])
    with pytest.raises(rba.InputError, match="indexes"):
        wrapped().fit(frame, TRAIN.truth, sensitive_features=shuffled)
    with pytest.raises(rba.InputError, match="predict_proba"):
        RBAClassifier(LinearSVC()).fit(X, TRAIN.truth, sensitive_features=TRAIN.group)
    with pytest.warns(UserWarning, match="not met"):
        wrapped(reference=loans.COUNTS).fit(X, TRAIN.truth, sensitive_features=["man"] * len(X))
