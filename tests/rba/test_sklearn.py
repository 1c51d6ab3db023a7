import pickle
from dataclasses import replace
from typing import ClassVar
from unittest import SkipTest

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import estimator_checks_generator

import rba
from rba.sklearn import RBAClassifier, RBARegressor, scorer
from rba.sklearn.features import Groups, count_rows, row_numbers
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def people(count=1500, seed=0):
    """A simulated yes/no task whose features tell something of the group."""
    rng = np.random.default_rng(seed)
    sex, skill = rng.integers(2, size=count), rng.normal(size=count)
    frame = pd.DataFrame({"skill": skill, "hint": sex + rng.normal(size=count) / 2, "sex": sex})
    frame["old"] = rng.integers(2, size=count)
    return frame, (2 * skill + 1.5 * sex + frame.old + rng.logistic(size=count) > 2).to_numpy().astype(int)


(PEOPLE, HIRED), (OTHERS, OTHERS_HIRED) = people(), people(4000, seed=1)


def by_sex(estimator=None, **options):
    options = {"require": {"parity": 0.02}, "cv": 2, "sensitive_features": "sex"} | options
    return RBAClassifier(LogisticRegression() if estimator is None else estimator, **options)


def gap(predicted, by=OTHERS.sex):
    return np.ptp(pd.Series(predicted).groupby(np.asarray(by)).mean())


@pytest.mark.slow
def test_a_named_column_needs_no_routing():
    scoring = {"f1": "f1", "auc": "roc_auc", "parity": scorer("parity")}
    grid = {"require": [{"parity": 0.3}, {"parity": 0.02}]}
    search = GridSearchCV(by_sex(), grid, scoring=scoring, refit="parity", cv=2, error_score="raise")
    search.fit(PEOPLE, HIRED)
    assert search.best_index_ == 1 and search.cv_results_["mean_test_auc"].min() > 0.8
    assert gap(search.predict(OTHERS)) < 0.08 < gap(search.best_estimator_.estimator_.predict(OTHERS))
    assert search.best_estimator_.calibration_.after.attribute == "sex"
    assert gap(cross_val_predict(by_sex(), PEOPLE, HIRED, cv=2), PEOPLE.sex) < 0.08


def test_a_pipeline_finds_the_column_by_name_or_position():
    named = make_pipeline(StandardScaler().set_output(transform="pandas"), by_sex()).fit(PEOPLE, HIRED)
    placed = make_pipeline(StandardScaler(), by_sex(sensitive_features=2)).fit(PEOPLE, HIRED)
    assert named.score(OTHERS, OTHERS_HIRED) == placed.score(OTHERS, OTHERS_HIRED) > 0.7
    with pytest.raises(rba.InputError, match="set_output"):
        make_pipeline(StandardScaler(), by_sex()).fit(PEOPLE, HIRED)


class Contrary(LogisticRegression):
    """Its decisions do not follow from its probabilities."""

    def predict(self, X):
        return self.classes_[(np.asarray(X)[:, 1] > 0.2).astype(int)]


@pytest.mark.slow
@pytest.mark.parametrize("loose", [{"require": {"parity": 1}}, {"require": None, "margin": 1}])
@pytest.mark.parametrize(
    "inner",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.3),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.3, pos_label=0),
        FixedThresholdClassifier(LogisticRegression(), threshold=-1.0, response_method="decision_function"),
        make_pipeline(StandardScaler(), FixedThresholdClassifier(KNeighborsClassifier(4), threshold=0.25)),
        Contrary(),
    ],
)
def test_with_nothing_binding_it_predicts_as_what_it_wraps(inner, loose):
    model = by_sex(inner, **loose).fit(PEOPLE, HIRED)
    predicted = model.predict(OTHERS)
    assert model.calibration_.changed == 0
    assert np.array_equal(predicted, clone(inner).fit(PEOPLE, HIRED).predict(OTHERS))
    assert np.array_equal(model.predict_proba(OTHERS).argmax(axis=1), predicted)


def test_a_margin_that_only_just_holds_changes_no_prediction_on_the_edge():
    worst = by_sex(require=None, margin=1).fit(PEOPLE, HIRED).calibration_.before.requirements[0]["value"]
    model = by_sex(require=None, margin=worst + 0.001, aim="edge").fit(PEOPLE, HIRED)
    assert np.array_equal(model.predict(OTHERS), model.estimator_.predict(OTHERS))
    assert (
        model.calibration_.rule_changed
        == 0
        < by_sex(require=None, margin=worst + 0.001).fit(PEOPLE, HIRED).calibration_.rule_changed
    )


def test_a_threshold_is_the_point_from_which_the_rule_moves():
    inner = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    model = by_sex(inner).fit(PEOPLE, HIRED)
    low, high = model.rule_.cutoffs.values()
    assert low < model.rule_.thresholds["1"] == pytest.approx(0.2, abs=0.002) and 0.2 < high < 0.5


def test_many_classes_and_label_sets_follow_their_classifier_too():
    inner = Contrary().fit(X, TRAIN.truth)
    inner.predict = lambda X: inner.classes_[np.argsort(inner.predict_proba(X))[:, 1]]
    model = RBAClassifier(inner, prefit=True, margin=1).fit(X, TRAIN.truth, sensitive_features=TRAIN.group)
    assert np.array_equal(predict(model), inner.predict(X_NEW))
    sets, y = MultiOutputClassifier(FixedThresholdClassifier(LogisticRegression(), threshold=0.3)), SETS
    model = by_sex(sets, require={"parity": 1}).fit(PEOPLE, y)
    assert np.array_equal(model.predict(OTHERS), sets.fit(PEOPLE, y).predict(OTHERS))


SETS = np.column_stack([HIRED, PEOPLE.skill + PEOPLE.old * np.arange(len(HIRED)) % 3 > 1])


@pytest.mark.slow
@pytest.mark.parametrize("y", [HIRED, HIRED + SETS[:, 1], SETS], ids=["two", "three", "sets"])
def test_probabilities_under_the_accuracy_objective(y):
    inner = MultiOutputClassifier(LogisticRegression()) if y.ndim == 2 else LogisticRegression()
    model, loose = (by_sex(inner, require={"parity": limit}).fit(PEOPLE, y) for limit in (0.02, 1))
    p, own = model.predict_proba(OTHERS), model.estimator_.predict_proba(OTHERS)
    own = np.column_stack([each[:, 1] for each in own]) if y.ndim == 2 else own
    assert model.rule_.objective == "accuracy" and 0 < p.min() < 0.01 and 0.9 < p.max() < 1
    assert np.array_equal(p > 0.5 if y.ndim == 2 else p.argmax(axis=1), model.predict(OTHERS))
    assert y.ndim == 2 or np.allclose(p.sum(axis=1), 1)
    assert np.allclose(loose.predict_proba(OTHERS), own)


def test_a_rule_that_draws_lots_ignores_the_order_of_a_batch():
    model = by_sex(DecisionTreeClassifier(max_depth=2, random_state=0)).fit(PEOPLE, HIRED)
    model.rule_ = replace(model.rule_, temperature=0.2)
    predicted, order = model.predict(OTHERS), np.random.default_rng(0).permutation(len(OTHERS))[:500]
    assert np.array_equal(model.predict(OTHERS.iloc[order].reset_index(drop=True)), predicted[order])
    assert np.array_equal(model.predict_proba(OTHERS).argmax(axis=1), predicted)
    model.rule_ = replace(model.rule_, temperature=0.0)
    assert (predicted != model.predict(OTHERS)).any()


def test_rows_have_one_number_in_any_batch_and_form():
    values = np.array([[1, 0, 2], [0, 0, 0], [1, 0, 2], [2, 0, 1]])
    for rows in (values, values * 1.0, sparse.csr_array(values), values.astype(str), ["a", "b", "a", "c"]):
        numbers = row_numbers(rows)
        assert numbers[0] == numbers[2] and len(set(numbers)) == 3
        assert np.array_equal(row_numbers(rows[2:]), numbers[2:])


def test_a_split_tie_among_equal_rows_is_warned_of():
    coarse = PEOPLE[["sex", "old"]]
    inner = FrozenEstimator(LogisticRegression().fit(coarse, HIRED))
    with pytest.warns(UserWarning, match="most rows of X repeat"):
        by_sex(inner).fit(coarse, HIRED)


class Watched(LogisticRegression):
    fits: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None):
        self.fits.append((X.index.to_numpy(), sample_weight))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [GroupKFold(2), 2])
def test_groups_reach_the_folds_and_weights_the_estimator(cv, routing):
    family, weight = np.arange(len(HIRED)) % 7, 1 + np.arange(len(HIRED)) % 3
    Watched.fits.clear()
    with sklearn.config_context(enable_metadata_routing=routing):
        model = make_pipeline(by_sex(Watched(), cv=cv))
        prefix = "" if routing else "rbaclassifier__"
        model.fit(PEOPLE, HIRED, **{f"{prefix}groups": family, f"{prefix}sample_weight": weight})
    _, first, second = (rows for rows, _ in Watched.fits)
    assert set(family[first]).isdisjoint(family[second])
    assert all(np.array_equal(given, weight[rows]) for rows, given in Watched.fits)


@pytest.mark.slow
@pytest.mark.parametrize("routing", [False, True])
def test_a_search_passes_weights_on(routing):
    weight = 1 + 4 * HIRED
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(by_sex(), {"min_group": [30]}, cv=2, error_score="raise")
        search.fit(PEOPLE, HIRED, sample_weight=weight)
    assert np.allclose(
        search.best_estimator_.estimator_.coef_, LogisticRegression().fit(PEOPLE, HIRED, weight).coef_
    )


def test_weights_count_in_the_rates_on_request():
    weight = np.where(PEOPLE.old == PEOPLE.sex, 5.0, 1.0)
    for weighted in (True, False):
        model = by_sex(weighted=weighted).fit(PEOPLE, HIRED, sample_weight=weight)
        yes = model.calibration_.predictions.labels_like(HIRED)
        rates = [np.average(yes, weights=weight * (PEOPLE.sex == sex)) for sex in (0, 1)]
        assert (np.ptp(rates) <= 0.02 + 1e-9) == weighted


def test_a_time_series_split_calibrates_on_the_items_that_it_tests():
    model = by_sex(cv=TimeSeriesSplit(2)).fit(PEOPLE, HIRED)
    assert (model.calibration_.items, model.calibration_.feasible) == (1000, True)
    assert model.rule_.reference.counts.table.sum() == 1500


def test_against_another_reference():
    skewed = {0: {0: 100, 1: 900}, 1: {0: 100, 1: 900}}
    model = by_sex(require=None, reference=skewed, against="truth").fit(PEOPLE, HIRED)
    assert model.calibration_.feasible and model.calibration_.after.against == "truth"
    assert model.calibration_.changed < 100


def test_each_column_on_its_own_with_the_total_kept():
    options = {"sensitive_features": ["sex", "old"], "each_group": True, "total": "keep"}
    model = by_sex(require={"impact": 0.9}, favorable=1, **options).fit(PEOPLE, HIRED)
    result, predicted = model.calibration_, model.predict(OTHERS)
    assert result.feasible and list(result.after.attributes) == ["sex", "old"]
    assert max(gap(predicted), gap(predicted, OTHERS.old)) < 0.1


def test_an_intersection_that_fit_never_saw_is_decided_by_its_columns():
    seen = (PEOPLE.sex == 1) | (PEOPLE.old == 0)
    model = by_sex(sensitive_features=[2, 3], each_group=True, require={"parity": 0.1})
    model.fit(PEOPLE[seen].to_numpy().tolist(), HIRED[seen])
    assert set(model.predict(PEOPLE[~seen].to_numpy().tolist())) == {0, 1}


def test_a_blind_classifier_needs_no_group_to_predict():
    model = by_sex(blind=True, require={"parity": 0.05}).fit(PEOPLE, HIRED)
    predicted = model.predict(OTHERS.drop(columns="sex"))
    assert np.array_equal(predicted, model.predict(OTHERS.assign(sex=1 - OTHERS.sex)))
    assert gap(predicted) < 0.1 < gap(model.estimator_.predict(OTHERS.drop(columns="sex")))
    assert np.array_equal(model.predict_proba(OTHERS).argmax(axis=1), predicted)
    frozen = FrozenEstimator(model.estimator_)
    with pytest.raises(rba.InputError, match="group_estimator="):
        by_sex(frozen, blind=True).fit(PEOPLE.assign(sex=PEOPLE.sex + 5), HIRED)


def test_scorers_agree_with_a_recount():
    model = LogisticRegression().fit(PEOPLE, HIRED)
    yes = pd.Series(model.predict(OTHERS))
    rates, hits = yes.groupby(OTHERS.sex).mean(), yes[OTHERS_HIRED == 1].groupby(OTHERS.sex).mean()
    audit = rba.audit(yes, (OTHERS_HIRED, OTHERS.sex), group=OTHERS.sex)
    expected = {
        "parity": -np.ptp(rates),
        "impact": rates.min() / rates.max(),
        "opportunity": -np.ptp(hits),
        "amplification": -abs(audit.amplification),
        "shares": -audit.requirements[0]["value"],
    }
    assert {name: scorer(name, "sex")(model, OTHERS, OTHERS_HIRED) for name in expected} == pytest.approx(
        expected
    )
    never = DummyClassifier(strategy="constant", constant=0).fit(PEOPLE, HIRED)
    assert scorer("parity", "sex")(never, OTHERS, OTHERS_HIRED) == 0


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: by_sex(sensitive_features="gender").fit(PEOPLE, HIRED), "no column 'gender'"),
        (lambda: by_sex(sensitive_features=9).fit(PEOPLE, HIRED), "no column 9"),
        (lambda: by_sex(sensitive_features=PEOPLE.sex).fit(PEOPLE, HIRED), "names a column of X"),
        (lambda: by_sex().fit(PEOPLE, HIRED, sensitive_features=PEOPLE.sex), "leave out sensitive_features="),
        (lambda: by_sex(require={"fair": 1}).fit(PEOPLE, HIRED), "no requirement"),
        (lambda: by_sex(group_estimator=LogisticRegression()).fit(PEOPLE, HIRED), "blind=True"),
        (lambda: scorer("fair"), "no scorer"),
        (lambda: scorer("parity")(LogisticRegression(), PEOPLE, HIRED), "column of X"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(rba.InputError, match=message):
        attempt()


def test_the_rule_aims_inside_unless_told_otherwise():
    inside, edge = (by_sex(require={"parity": 0.1}, aim=aim).fit(PEOPLE, HIRED) for aim in (None, "edge"))
    assert gap(inside.predict(OTHERS)) < gap(edge.predict(OTHERS)) - 0.03
    assert edge.rule_.probability_met < 0.6 < 0.9 < inside.rule_.probability_met
    with pytest.warns(UserWarning, match="is too small"):
        by_sex(min_probability=0.9).fit(PEOPLE, HIRED)


@pytest.mark.parametrize("name", ["parity", "opportunity"])
@pytest.mark.parametrize("repeated", [0, 30])
def test_a_plain_decision_tree_is_changed_by_lot(name, repeated):
    """Rows that repeat with another class make a few leaves impure."""
    rows, y = people(6000, seed=2)
    rows, y = pd.concat([rows, rows[:repeated]], ignore_index=True), np.append(y, 1 - y[:repeated])
    model = by_sex(DecisionTreeClassifier(random_state=0), require={name: 0.05}, cv=5).fit(rows, y)
    among = (name == "parity") | (OTHERS_HIRED == 1)
    before, after = (
        gap(each.predict(OTHERS)[among], OTHERS.sex[among]) for each in (model.estimator_, model)
    )
    assert model.calibration_.feasible and after < 0.07 < before
    assert np.array_equal(model.predict_proba(OTHERS).argmax(axis=1), model.predict(OTHERS))


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_last_step_of_a_pipeline(routing):
    weight = 1 + 4 * HIRED
    with sklearn.config_context(enable_metadata_routing=routing):
        model = by_sex(make_pipeline(StandardScaler(), LogisticRegression()))
        model.fit(PEOPLE, HIRED, sample_weight=weight)
    expected = LogisticRegression().fit(StandardScaler().fit_transform(PEOPLE), HIRED, weight)
    assert np.allclose(model.estimator_[-1].coef_, expected.coef_)


def test_weights_that_the_classifier_cannot_take_count_in_the_rates_or_are_refused():
    weight = np.where(PEOPLE.old == PEOPLE.sex, 5.0, 1.0)
    model = by_sex(KNeighborsClassifier(25), weighted=True).fit(PEOPLE, HIRED, sample_weight=weight)
    yes = model.calibration_.predictions.labels_like(HIRED)
    assert np.ptp([np.average(yes, weights=weight * (PEOPLE.sex == sex)) for sex in (0, 1)]) <= 0.02 + 1e-9
    with pytest.raises(rba.InputError, match="weighted=True"):
        by_sex(KNeighborsClassifier(25)).fit(PEOPLE, HIRED, sample_weight=weight)


def test_weights_reach_each_of_two_scorers():
    weight, rows = np.where(PEOPLE.old == PEOPLE.sex, 5.0, 1.0), np.arange(len(HIRED))
    scoring, fold = {"f1": "f1", "parity": scorer("parity", "sex")}, [(rows, rows)]
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=scoring, refit="parity", cv=fold)
    search.fit(PEOPLE, HIRED, sample_weight=weight)
    rates = [np.average(search.predict(PEOPLE), weights=weight * (PEOPLE.sex == sex)) for sex in (0, 1)]
    assert search.best_score_ == pytest.approx(-np.ptp(rates))


class Counting(LogisticRegression):
    """Like XGBoost, it takes the classes 0, 1, 2... and no others."""

    def fit(self, X, y):
        if np.unique(y).tolist() != list(range(len(np.unique(y)))):
            raise ValueError("invalid classes")
        return super().fit(X, y)


def test_a_classifier_of_numbered_classes_gets_those_in_every_fold_and_for_the_groups():
    y = np.where(np.arange(len(HIRED)) < 20, 0, HIRED + 1)
    assert by_sex(Counting(), cv=KFold(3)).fit(PEOPLE, y).calibration_.items == len(y) - 1
    named = PEOPLE.assign(sex=np.array(["f", "m"])[PEOPLE.sex])
    assert gap(by_sex(Counting(), blind=True).fit(named, HIRED).predict(OTHERS)) < 0.1


def test_a_pickle_holds_no_training_rows():
    def size(count):
        rows, y = people(count)
        model = by_sex(require=None, reference=(y, rows.sex)).fit(rows, y)
        stored = pickle.dumps(model)
        assert clone(pickle.loads(stored)).fit(rows, y).rule_.offsets == pytest.approx(model.rule_.offsets)
        return len(stored)

    assert size(3000) < size(500) + 500


class TakingTurns:
    """scikit-learn's checks bring no groups."""

    def _groups(self, X, given):
        return Groups(np.arange(count_rows(X)) % 2)


class Classifier(TakingTurns, RBAClassifier):
    pass


class Regressor(TakingTurns, RBARegressor):
    pass


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        Classifier(LogisticRegression(), margin=1, min_count=0, min_predicted=0, cv=2),
        Regressor(Ridge(), require={"ks": 1}, min_group=1, cv=2),
    ],
    ids=["classifier", "regressor"],
)
def test_scikit_learns_own_estimator_checks(model):
    failed = {}
    for estimator, check in estimator_checks_generator(model):
        try:
            check(estimator)
        except SkipTest:
            pass
        except Exception as error:
            failed[check.func.__name__] = repr(error)[:300]
    assert failed == {}
