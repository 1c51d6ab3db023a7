"""The annotation and feature files that people bring."""

import numpy as np
import pytest

from rba.core.errors import InputError
from rba.core.word_lists import GENDER_WORDS
from tests.vsrl.toy import write_json
from vsrl.data.groups import Words, only, read_groups, read_words
from vsrl.data.items import Item, Split
from vsrl.data.sources import Sources, image_paths, read_split, read_training
from vsrl.data.tables import FeatureFiles

GROUPS = "id,group\n1,man\n2,woman\n3,woman\n"
NOUNS = {
    "n1": ["man", "adult male"],
    "n2": ["girl", "young woman"],
    "n3": ["scarecrow", "straw man"],
    "n4": ["shark", "man-eater"],
    "n5": ["stunt man", "stunt woman"],
    "n6": ["old man"],
}


def instances():
    return {
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in (1, "2", 3, 4)],
        "categories": [
            {"id": 1, "name": "person"},
            {"id": "90", "name": "hot dog"},
            {"id": 48, "name": "fork"},
        ],
        "annotations": [
            {"image_id": image, "category_id": category}
            for image, category in [("1", 90), (1, 1), (1, 90), (2, "48"), (2.0, 1)]
        ],
    }


def write(path, text):
    path.write_text(text)
    return path


def coco_sources(folder, document=None):
    train = write_json(folder / "train.json", document or instances())
    return Sources("coco", {"train": train}, groups=write(folder / "groups.csv", GROUPS))


def summary(split):
    return [(item.id, item.labels, item.group) for item in split.items]


def test_coco_ids_are_names_whatever_their_type_and_bare_images_are_counted(tmp_path, capsys):
    split, space = read_training(coco_sources(tmp_path))
    assert space.labels == ("hot dog", "fork")
    assert summary(split) == [("1", ("hot dog",), "man"), ("2", ("fork",), "woman"), ("3", (), "woman")]
    assert "lacks 1 of the 4 images" in split.notes[0]
    assert "left out 1 of 4" in split.notes[1]
    assert "1 of 3 images have no label" in split.notes[2]
    assert capsys.readouterr().out == ""


def test_categories_are_chosen_by_name_and_a_misspelt_one_is_refused(tmp_path):
    sources = coco_sources(tmp_path)
    assert read_training(sources, categories=["Hot_Dog", "person"])[1].labels == ("hot dog", "person")
    assert read_training(sources, exclude=[])[1].labels == ("person", "hot dog", "fork")
    with pytest.raises(InputError, match="no category 'hotdgo': did you mean 'hot dog'"):
        read_training(sources, categories=["hotdgo"])
    other = instances()
    other["categories"][2]["name"] = "frok"
    with pytest.raises(InputError, match=r"dev\.json has no category 'fork'"):
        read_split(write_json(tmp_path / "dev.json", other), sources, read_training(sources)[1])


@pytest.mark.parametrize(
    ("key", "entry", "message"),
    [
        ("annotations", {"image_id": 9, "category_id": 1}, r"annotations\[5\]: .*no image_id '9'"),
        ("annotations", {"image_id": 1, "category_id": 7}, "no category_id '7'"),
        ("annotations", {"image_id": 1}, 'has no "category_id"'),
        ("images", {"id": "1", "file_name": "x.jpg"}, "'1' is listed twice"),
        ("images", [], r"images\[4\]: is not an object"),
        ("categories", {"id": 5, "name": "Fork"}, "used twice"),
        ("categories", {"id": 5, "name": "a|b"}, "contains '|'"),
    ],
)
def test_a_faulty_coco_entry_is_named(tmp_path, key, entry, message):
    document = instances()
    document[key].append(entry)
    with pytest.raises(InputError, match=message):
        read_training(coco_sources(tmp_path, document))


@pytest.mark.parametrize("task", ["coco", "imsitu"])
def test_deeply_nested_json_is_refused(tmp_path, task):
    with pytest.raises(InputError, match="nests deeper"):
        read_training(Sources(task, {"train": write(tmp_path / "a.json", "[" * 100_000)}))


@pytest.mark.parametrize(
    ("captions", "paper", "extended"),
    [
        (["A woman."], "woman", "woman"),
        (["a human", "a snowman", "a manager"], None, None),
        (["the man's hat"], "man", "man"),
        (["Man"], "man", "man"),
        (["a man", "a woman"], None, None),
        (["two women"], None, "woman"),
        (["a man and a girl"], "man", None),
    ],
)
def test_captions_name_a_group_in_whole_words(captions, paper, extended):
    found = [only(Words(GENDER_WORDS[name]).in_captions(captions)) for name in ("paper", "extended")]
    assert found == [paper, extended]


def test_users_replace_the_words(tmp_path):
    words = read_words(
        str(write(tmp_path / "w.csv", "Group;Word\nchild;Little  one\nadult;man\nchild;c++\n"))
    )
    captions = [(1, "A man"), ("2", "a little\none"), (3, "a man"), (3, "a little one"), (4, "c++ it is")]
    document = {"annotations": [{"image_id": image, "caption": text} for image, text in captions]}
    files = write_json(tmp_path / "train.json", instances()), write_json(tmp_path / "c.json", document)
    split, _ = read_training(Sources("coco", {"train": files[0]}, captions=files[1:], words=words))
    assert {item.id: item.group for item in split.items} == {"1": "adult", "2": "child", "4": "child"}
    with pytest.raises(InputError, match=r"row 2.*two groups"):
        read_words(str(write(tmp_path / "w.csv", "group,word\na,man\nb,Man\n")))


def test_a_group_table_merges_spellings_but_not_ids_and_refuses_a_conflict(tmp_path):
    found = read_groups(write(tmp_path / "g.csv", "id,group\n7,Woman\n007,man\n8,woman \n9,\n"), ["woman"])
    assert found.by_id == {"7": "woman", "007": "man", "8": "woman", "9": None}
    with pytest.raises(InputError, match=r"row 4.*also listed as 'man'"):
        read_groups(write(tmp_path / "g.csv", GROUPS + "1.0,woman\n"))


def situations(folder, name="train.json", **images):
    write_json(folder / "imsitu_space.json", {"nouns": {n: {"gloss": gloss} for n, gloss in NOUNS.items()}})
    return write_json(folder / name, {k: {"verb": v, "frames": frames} for k, (v, frames) in images.items()})


def agents(*nouns):
    return "jumping", [{"agent": noun} for noun in nouns]


def test_an_images_group_is_its_agents_unless_they_disagree(tmp_path):
    images = {
        "a": agents("n1", "", "n4"),
        "b": agents("n2"),
        "both": agents("n1", "n2"),
        "stunt": agents("n5"),
    }
    images |= {"straw": agents("n3"), "shark": agents("n4"), "plural": ("discussing", [{"agents": "n2"}])}
    sources = Sources("imsitu", {"train": situations(tmp_path, **images)})
    groups = [item.group for item in read_training(sources)[0].items]
    assert groups == ["man", "woman", None, None, "man", None, "woman"]
    (tmp_path / "imsitu_space.json").unlink()
    with pytest.raises(InputError, match="--space"):
        read_training(sources)
    by_synset = Sources("imsitu", sources.splits, words={"m": ["n1"], "w": ["n2"]})
    assert [item.group for item in read_training(by_synset)[0].items] == [
        "m",
        "w",
        None,
        None,
        None,
        None,
        "w",
    ]


def test_empty_roles_unseen_nouns_and_verbs_without_agents_work(tmp_path):
    cooking = "cooking", [{"agent": "n1", "food": ""}, {"agent": "n1"}, {"agent": "n1", "food": "egg"}]
    train = situations(tmp_path, a=cooking, b=agents("n2"), c=("raining", [{"place": None}]))
    sources = Sources("imsitu", {"train": train})
    _, space = read_training(sources)
    assert space.slots["cooking"] == {"agent": ("n1",), "food": ("", "egg")}
    unseen = "cooking", [{"agent": "n6", "food": "egg"}]
    dev = read_split(situations(tmp_path, "dev.json", d=unseen, e=("new", [{"x": "y"}])), sources, space)
    assert dev.items[0].group == "man"
    assert [target.tolist() for target in space.targets(dev)] == [[0, -1], [[[-1, 1]], [[-1, -1]]]]
    with pytest.raises(InputError, match="'raining' had no role 'tool'"):
        read_split(situations(tmp_path, "dev.json", d=("raining", [{"tool": ""}])), sources, space)


def test_a_table_can_give_the_groups_of_imsitu_images(tmp_path):
    train = situations(tmp_path, a=agents("n1"), b=agents("n2"), c=agents("n1"))
    sources = Sources(
        "imsitu", {"train": train}, groups=write(tmp_path / "g.csv", "id,group\na,woman\nb,Man\n")
    )
    assert [item.group for item in read_training(sources)[0].items] == ["woman", "man", None]
    write(tmp_path / "g.csv", "id,group\na,child\n")
    with pytest.raises(InputError, match="no agent has the group 'child'"):
        read_training(sources)


def test_a_table_keeps_rows_without_labels_or_group_and_aligns_by_name(tmp_path):
    text = "Path;Labels;Group\nx\\a.jpg;cat|dog;man\nb.jpg;;Woman\nc.jpg;dog;\n"
    sources = Sources("table", {"train": write(tmp_path / "train.csv", text)})
    split, space = read_training(sources)
    assert summary(split) == [
        ("x\\a.jpg", ("cat", "dog"), "man"),
        ("b.jpg", (), "Woman"),
        ("c.jpg", ("dog",), None),
    ]
    (tmp_path / "x").mkdir()
    photo = write(tmp_path / "x/a.jpg", "")
    assert image_paths(split, sources)[0] == photo
    dev = read_split(
        write(tmp_path / "dev.csv", "id,path,group,labels\n1,d.jpg,woman,DOG|eel\n"), sources, space
    )
    assert summary(dev) == [("1", ("dog",), "Woman")]
    assert any("'eel'" in note for note in dev.notes)
    with pytest.raises(InputError, match="unknown group 'child'; the model knows Woman, man"):
        read_split(write(tmp_path / "dev.csv", "path,group,labels\nd.jpg,child,dog\n"), sources, space)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,labels,group\na,x,m\na,y,w\n", r"row 2.*listed twice"),
        ("path,labels,group\na,x,m\n,y,w\n", r"row 2.*is empty"),
        ("path,labels,group\na,x,m\nb,y,m\n", "a ratio needs two"),
        ("path,group\na,m\nb,w\n", "has no labels"),
        ("file,labels,group\na,x,m\n", "no column 'path'"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_training(Sources("table", {"train": write(tmp_path / "train.csv", text)}))


def test_a_file_name_that_two_folders_share_stands_for_neither_image(tmp_path):
    files = FeatureFiles([write(tmp_path / "f.csv", "id,f\n1.jpg,5\n")])
    assert files.of(Split("train", [Item("a", "train/1.jpg")])).tolist() == [[5]]
    with pytest.raises(InputError, match=r"f\.csv: '1\.jpg' could be 'train/1\.jpg' or 'dev/1\.jpg'"):
        files.of(Split("dev", [Item("b", "dev\\1.jpg")]))
    train = write(tmp_path / "train.csv", "path,labels\na/1.jpg,x\nb/1.jpg,x\nb/2.jpg,x\n")
    groups = write(tmp_path / "groups.csv", "id,group\n1.jpg,man\n2.jpg,woman\n")
    with pytest.raises(InputError, match=r"groups\.csv: '1\.jpg' could be 'a/1\.jpg' or 'b/1\.jpg'"):
        read_training(Sources("table", {"train": train}, groups=groups))


def test_a_name_that_is_another_image_in_another_folder_is_refused(tmp_path):
    folders = tmp_path / "train", tmp_path / "dev"
    for folder in folders:
        folder.mkdir()
        write(folder / "1.jpg", folder.name)
        write(folder / "copy.jpg", "the same")
    sources = Sources("table", images=folders)
    assert image_paths(Split("dev.csv", [Item("2", "copy.jpg")]), sources) == [folders[0] / "copy.jpg"]
    with pytest.raises(InputError, match=r"dev\.csv, image '1': could be .*train.1\.jpg or .*dev.1\.jpg"):
        image_paths(Split("dev.csv", [Item("1", "1.jpg")]), sources)


def test_a_group_table_that_lacks_images_says_so(tmp_path):
    train = write(tmp_path / "train.csv", "path,labels,group\na.jpg,x,man\nb.jpg,x,woman\n")
    split, _ = read_training(Sources("table", {"train": train}, groups=write(tmp_path / "g.csv", GROUPS)))
    assert any("g.csv lacks 2 of the 2 images" in note for note in split.notes)


def test_features_are_matched_by_id_or_file_name_across_files(tmp_path):
    np.savez(tmp_path / "a.npz", ids=[7, 8], features=np.array([[1, 2], [3, 4]], np.float16))
    files = FeatureFiles([tmp_path / "a.npz", write(tmp_path / "b.csv", "f10;id;f2\n6;c.jpg;5,5\n")])
    split = Split("dev", [Item("9", "photos/c.jpg"), Item("8", "b.jpg")])
    assert files.of(split).tolist() == [[5.5, 6], [3, 4]]
    with pytest.raises(InputError, match="no row for the image '1' of dev"):
        files.of(Split("dev", [Item("1", "a.jpg")]))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": [[1.0]]}, "needs ids"),
        ({"ids": ["a", "a"], "features": [[1], [2]]}, "'a' is empty or repeats"),
        ({"ids": ["a", "b"], "features": [[1], [np.nan]]}, "id 'b': a feature is NaN"),
        ({"ids": ["a"], "features": [[1e300]]}, "infinite"),
        ({"ids": ["a"], "features": [[1], [2]]}, "a row for each"),
        ({"ids": np.array(["a"], object), "features": [[1]]}, "object array"),
    ],
)
def test_a_faulty_feature_file_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "f.npz", **arrays)
    with pytest.raises(InputError, match=message):
        FeatureFiles([tmp_path / "f.npz"])


def test_the_official_captions_mostly_agree_with_published_groups(real_data):
    from vsrl.data.coco import caption_groups

    ours = caption_groups([real_data / "coco/captions_val2017.json"], Words(GENDER_WORDS["extended"]))
    theirs = read_groups(real_data / "coco/groups.csv").by_id
    shared = [image for image in ours if image in theirs]
    assert len(shared) > 1000
    assert np.mean([ours[image] == theirs[image] for image in shared]) > 0.95
