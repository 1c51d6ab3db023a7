import numpy as np
import pandas as pd
import pytest

from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.structures import Candidates, Chain, Choice, Decoded, Decoder, MultiLabel, base

NAMES = {"labels": ["a", "b"], "groups": ["m", "w"]}
ROWS = Decisions(("a", "b"), ("m", "w"), np.array([0, 1]), np.array([0, 1]))
ZEROS = np.zeros((2, 2))
FRAME = pd.DataFrame(ZEROS, columns=["a", "b"])


def chain(emissions=None, transitions=ZEROS, lengths=(2,)):
    emissions = ZEROS[None] if emissions is None else emissions
    return Chain(emissions, transitions=transitions, lengths=lengths, group=["m"], **NAMES)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Choice([[0, 1], [0, np.nan]], group=["m", "w"], **NAMES), "item 1 has the score nan"),
        (lambda: Choice([[np.inf, 1]], group=["m"], **NAMES), "item 0 has the score inf"),
        (lambda: Choice([[-np.inf, -np.inf]], group=["m"], **NAMES), "every option forbidden"),
        (lambda: Choice([["x", "y"]], group=["m"], **NAMES), "array of numbers"),
        (lambda: Choice(np.zeros((0, 2)), group=[], **NAMES), "empty"),
        (lambda: Choice(ZEROS, **NAMES), "pass group="),
        (lambda: Choice(ZEROS, group=["m", "x"], **NAMES), "unknown group 'x'; the known groups are m, w"),
        (lambda: Choice(ZEROS, group=["m"], **NAMES), "shape"),
        (lambda: Choice(ZEROS, group_codes=[0, 2], **NAMES), "from -1"),
        (lambda: Choice(np.zeros((1, 2, 4)), **NAMES), "group axis of 4"),
        (lambda: Choice(np.zeros((1, 2, 2)), group=["m"], **NAMES), "leave out group="),
        (lambda: Choice(np.zeros((1, 2, 2)), labels=[1, "1"], groups=["m", "w"]), "twice"),
        (lambda: Choice(FRAME[["b", "a"]], group=["m", "w"], **NAMES), "another order"),
        (lambda: Choice(FRAME, group=pd.Series(["m", "w"], [1, 0]), **NAMES), "different indexes"),
        (lambda: MultiLabel(np.zeros((1, 2, 2)), **NAMES), "with group_scores="),
        (lambda: MultiLabel(np.zeros((1, 2, 2)), group_scores=ZEROS, **NAMES), "group_scores has shape"),
        (lambda: Candidates([0, -np.inf], item=[0, 1], decisions=ROWS), "item 1 has no candidate"),
        (lambda: Candidates([0, 0], item=[0, 5], decisions=ROWS), "without gaps"),
        (lambda: chain(lengths=[3]), "from 1 to 2"),
        (lambda: chain(transitions=ZEROS - np.inf), "sequence 0 has every option forbidden"),
        (lambda: Decoder(lambda penalty: [(0, "a", "m")], **NAMES), "must return a Decoded"),
        (lambda: Decoder(lambda penalty: [Decoded(0, "c", "m")], **NAMES), "unknown label 'c'"),
        (lambda: Decoder(lambda penalty: [Decoded(0, ["a", "a"], "m")], **NAMES), "a label twice"),
        (lambda: Decoder(lambda penalty: [Decoded(0, ["a"], ["m", "w"])], **NAMES), "1 labels but 2 groups"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_decoder_must_keep_its_items():
    decoder = Decoder(lambda penalty: [Decoded(0, "a", "m")] * (1 + int(penalty.any())), **NAMES)
    with pytest.raises(InputError, match="returned 2 items"):
        decoder.decode(np.ones((2, 2)))


def test_missing_groups_count_nowhere_and_numbers_are_names():
    choice = Choice(np.zeros((4, 2)), labels=[0, 1], groups=[1, 2], group=[1.0, "2", None, np.nan])
    counts = choice.decode().decisions.counts()
    assert (counts.groups, counts.table[0].tolist(), counts.ungrouped) == (("1", "2"), [1, 1], 2)


def test_padding_is_ignored():
    assert chain(np.array([[[0, 1], [np.nan, np.nan]]]), lengths=[1]).decode().choice.tolist() == [[1, -1]]


def test_blocks_and_threads_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    scores, penalty = rng.normal(size=(300, 2, 2)), rng.normal(size=(2, 2))
    scores.flags.writeable = False
    sequences = {"transitions": penalty, "lengths": [2] * 300, "group": ["m", "w"] * 150}
    structures = [
        Choice(scores, **NAMES),
        MultiLabel(scores, group_scores=scores[:, 0], **NAMES),
        MultiLabel(scores[:, 0], group=sequences["group"], **NAMES),
        Chain(scores, **sequences, **NAMES),
    ]

    def results():
        passes = [(s.decode(penalty), s.near(penalty, 1), s.smooth(penalty)) for s in structures]
        return np.concatenate([[*a.scores, *b.score, *b.item, *c.counts.table.ravel()] for a, b, c in passes])

    whole = results()
    monkeypatch.setattr(base, "BLOCK_VALUES", 16)
    assert results() == pytest.approx(whole)
