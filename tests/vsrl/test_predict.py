"""`vsrl predict`, against probabilities summed over every possible output."""

import csv
import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from rba import Rule
from rba.core.decisions import Decisions
from rba.nn.device import Device
from tests.vsrl import toy
from tests.vsrl.toy import rba, refusal, vsrl
from vsrl import FrameSpace, LabelSpace
from vsrl.cli import main
from vsrl.crf.model import Model
from vsrl.data.items import Item, Split
from vsrl.data.sources import Sources
from vsrl.scoring.answers import answers
from vsrl.scoring.encoding import Encoded
from vsrl.scoring.scores import score

CPU = Device(torch.device("cpu"))
STORED = Path(__file__).parents[1] / "formats/vsrl-v1"
GROUPS = ["m", "w"]
SLOTS = {
    "cooking": {"tool": ["", "pan", "pot"], "agent": ["dog", "lady", "man", "woman"]},
    "raining": {"place": ["a", "b"]},
    "flying": {"agents": ["man", "woman"]},
}
NOUN_GROUPS = {"man": "m", "woman": "w", "lady": "w"}


class Offsets:
    """As much of a rule as answering uses."""

    def __init__(self, penalty):
        self.penalty = lambda labels, groups: penalty

    def decode(self, structure):
        return structure.decode(self.penalty((), ()))


def answered(space, ruled, verb_by="frame"):
    """Each of 30 random images' potentials and answer, and the penalty."""
    rng, nothing = np.random.default_rng(0), np.zeros(0, dtype=int)
    model = Model(
        space, 4, None, Sources("table"), Decisions(space.labels, space.groups, nothing, nothing).counts()
    )
    model.head.weight.data = torch.tensor(rng.normal(size=model.head.weight.shape), dtype=torch.float32)
    split = Split("new", [Item(str(row), "") for row in range(30)], annotated=False)
    data = Encoded(split, rng.normal(size=(30, 4)).astype(np.float32) / 2)
    penalty = rng.normal(size=(len(space.labels), 2)) * ruled
    found = answers(
        model, data, score(model, data, CPU, verb_by=verb_by), CPU, Offsets(penalty) if ruled else None
    )
    return zip(model(torch.from_numpy(data.features)).tolist(), found, strict=True), penalty


def normalised(scores):
    total = np.logaddexp.reduce(list(scores.values()))
    return {output: np.exp(value - total) for output, value in scores.items()}


def chance(outputs, holds):
    return sum(probability for output, probability in outputs.items() if holds(*output))


def frame_outputs(potentials, penalty):
    triples = [(verb, role, noun) for verb in SLOTS for role in SLOTS[verb] for noun in SLOTS[verb][role]]
    worth, scores = dict(zip([*SLOTS, *triples], potentials, strict=True)), {}
    for number, (verb, roles) in enumerate(SLOTS.items()):
        for nouns in itertools.product(*roles.values()):
            frame, group = tuple(zip(roles, nouns, strict=True)), NOUN_GROUPS.get(nouns[-1])
            price = penalty[number, GROUPS.index(group)] if group else 0
            scores[verb, frame, group] = worth[verb] + sum(worth[verb, *pair] for pair in frame) - price
    return normalised(scores)


@pytest.mark.parametrize("ruled", [False, True])
def test_a_label_set_is_the_likeliest_and_has_its_exact_probabilities(ruled):
    images, penalty = answered(LabelSpace(list("abc"), GROUPS), ruled)
    for potentials, answer in images:
        labels = np.reshape(potentials[2:], (2, 3)) - penalty.T
        outputs = normalised(
            {
                (group, frozenset(itertools.compress("abc", on))): potentials[g] + labels[g] @ on
                for g, group in enumerate(GROUPS)
                for on in itertools.product([0, 1], repeat=3)
            }
        )
        assert (answer.group, frozenset(answer.labels)) == max(outputs, key=outputs.get)
        expected = {name: chance(outputs, lambda _, on, name=name: name in on) for name in "abc"}
        assert answer.labels | answer.runners_up == pytest.approx(expected, abs=1e-5)
        group = chance(outputs, lambda group, _, ours=answer.group: group == ours)
        assert (answer.probability, answer.group_probability) == pytest.approx(
            (max(outputs.values()), group), abs=1e-5
        )


@pytest.mark.parametrize("ruled", [False, True])
def test_a_frame_is_the_likeliest_and_has_its_exact_probabilities(ruled):
    images, penalty = answered(FrameSpace(SLOTS, GROUPS, NOUN_GROUPS), ruled)
    for potentials, answer in images:
        outputs = frame_outputs(potentials, penalty)
        verb, frame, group = best = max(outputs, key=outputs.get)
        assert (
            *answer.labels,
            tuple((k, role.noun) for k, role in answer.roles.items()),
            answer.group,
        ) == best
        verbs = {name: chance(outputs, lambda v, *_, name=name: v == name) for name in SLOTS}
        assert answer.labels | answer.runners_up == pytest.approx(verbs, abs=1e-5)
        for pair in frame:
            both = sum(p for (v, f, _), p in outputs.items() if v == verb and pair in f)
            assert answer.roles[pair[0]].probability == pytest.approx(both / verbs[verb], abs=1e-5)
        share = sum(p for (*_, g), p in outputs.items() if g == group)
        assert (answer.probability, answer.group_probability) == pytest.approx(
            (outputs[best], share), abs=1e-5
        )


def test_by_the_marginal_the_verb_is_the_likeliest_and_keeps_its_best_frame():
    images, penalty = answered(FrameSpace(SLOTS, GROUPS, NOUN_GROUPS), False, "marginal")
    differing = 0
    for potentials, answer in images:
        outputs = frame_outputs(potentials, penalty)
        verb = max(SLOTS, key=lambda name: chance(outputs, lambda v, *_: v == name))
        assert list(answer.labels) == [verb]
        assert answer.probability == pytest.approx(
            max(p for o, p in outputs.items() if o[0] == verb), abs=1e-5
        )
        differing += verb != max(outputs, key=outputs.get)[0]
    assert differing


def test_one_photo_gets_its_labels_and_probabilities(coco, data):
    row = next(row for row in csv.DictReader((data / "dev.csv").open()) if row["labels"] == "fork|kite")
    (answer,) = vsrl("predict", coco.model, data / row["path"])["answers"]
    assert set(answer["labels"]) == {"fork", "kite"} and answer["before"] is None
    shown = toy.run(main, "predict", coco.model, data / row["path"]).stdout
    assert f"{answer['labels']['fork']:.1%}" in shown and "Runners-up: hot dog" in shown


def test_nouns_are_shown_by_their_words(imsitu, data, tmp_path):
    name = next(k for k, v in json.loads((data / "dev.json").read_text()).items() if v["verb"] == "cooking")
    assert "tool: pan" in toy.run(main, "predict", imsitu.model, data / "photos" / name).stdout
    space = toy.write_json(tmp_path / "space.json", {"nouns": {toy.PAN: {"gloss": ["[red]wok"]}}})
    assert (
        "tool: [red]wok"
        in toy.run(main, "predict", imsitu.model, data / "photos" / name, "--space", space).stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize("task", ["coco", "imsitu"])
def test_under_a_rule_the_answers_are_those_of_rba_apply(task, request, data, tmp_path):
    trained, small = request.getfixturevalue(task), ["--min-count", 10, "--min-predicted", 5]
    summary = rba("calibrate", "--data", trained.corpus, *small, "--out", tmp_path)
    rba(
        "apply",
        tmp_path / "rule.json",
        "--scores",
        trained.corpus / "dev.npz",
        "--out",
        tmp_path / "theirs.csv",
    )
    photos = [data / row["path"] for row in csv.DictReader((data / "dev.csv").open())]
    result = vsrl("predict", trained.model, *photos, "--rule", tmp_path, "--out", tmp_path / "ours.csv")
    ours, theirs = (
        [
            (set(row.get("labels", row.get("label")).split("|")), row["group"])
            for row in csv.DictReader(path.open())
        ]
        for path in (tmp_path / "ours.csv", tmp_path / "theirs.csv")
    )
    assert ours == theirs and result["changed"] == summary["rule"]["changed"] > 0
    shown = toy.run(main, "predict", trained.model, *photos, "--rule", tmp_path).stdout
    assert "Showing 50 of 120" in shown and f"changed {result['changed']} of 120" in shown
    rule = Rule.load(tmp_path / "rule.json")
    replace(rule, groups=("x", "y")).save(tmp_path / "other.json")
    assert "not among the rule's" in refusal(
        "predict", trained.model, photos[0], "--rule", tmp_path / "other.json"
    )
    again = ["--out", tmp_path / "predictions.csv", "--overwrite"]
    assert "another command" in refusal("predict", trained.model, photos[0], *again)


def test_a_folder_gives_a_contact_sheet_that_replaces_no_photo(coco, data, tmp_path):
    for name in ("1.png", "2.png"):
        shutil.copy(data / "photos" / name, tmp_path)
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    words = ["predict", coco.model, tmp_path, "--overwrite", "--contact-sheet"]
    assert "cut.png" in refusal(*words, tmp_path / "sheet.png")
    for _ in range(2):
        result = vsrl(*words, tmp_path / "sheet.png", "--skip-bad-images")
        assert [Path(answer["id"]).name for answer in result["answers"]] == ["1.png", "2.png"]
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.width > 2 * 224
    assert "would replace the input" in refusal(*words, tmp_path / "1.png")


def test_a_model_of_features_answers_for_their_rows():
    words = ["predict", STORED / "imsitu", "--features", STORED / "features.csv"]
    rows = list(csv.DictReader(toy.run(main, *words, "--out", "-").stdout.splitlines()))
    assert (
        [row["label"] for row in rows]
        == [next(iter(answer["labels"])) for answer in vsrl(*words)["answers"]]
        != []
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["images"], "name a photo"),
        (["images", "gone.jpg"], "gone.jpg does not exist"),
        (["images", "corpus"], "holds no images"),
        (["images", "table.csv"], "not a JPEG"),
        (["images", "table.csv", "--contact-sheet", "s.pdf"], ".png or .jpg"),
        (["images", "table.csv", "--verb-by", "marginal"], "is for imSitu"),
        (["table", "table.csv"], "pass --features"),
    ],
)
def test_what_cannot_be_answered_is_refused(monkeypatch, words, message):
    monkeypatch.chdir(STORED)
    assert message in refusal("predict", *words)
