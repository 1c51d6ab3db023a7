"""Small files that the readers' tests share."""

import numpy as np
import pytest

from rba.core.errors import InputError
from rba.inputs.options import ReadOptions
from rba.inputs.splits import read_corpus

TRAIN = "label,group,count\ncook,man,1\ncook,woman,3\ndrive,man,6\ndrive,woman,2\n"
BINARY = "label,group\n0,man\n1,man\n0,woman\n1,woman\n"


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        np.savez(path, **content)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def corpus_of(folder, scores, train=TRAIN, **options):
    """`scores` is CSV text, or the arrays of an `.npz` file."""
    path = write(folder, "dev.npz" if isinstance(scores, dict) else "dev.csv", scores)
    return read_corpus(write(folder, "train.csv", train), path, ReadOptions(**options))


def part_of(folder, scores, train=TRAIN, **options):
    (load,) = corpus_of(folder, scores, train, **options).parts
    return load()


def named(decisions):
    """Each row as (label or list of labels, group), by name."""
    groups = [decisions.groups[g] if g >= 0 else None for g in decisions.group]
    labels = [decisions.labels[i] if i >= 0 else None for i in decisions.label]
    if decisions.multi_label:
        labels = [[labels[k] for k in np.flatnonzero(decisions.row == row)] for row in range(len(groups))]
    return list(zip(labels, groups, strict=True))


def refusal(call, *args, **kwargs):
    with pytest.raises(InputError) as caught:
        call(*args, **kwargs)
    message = str(caught.value)
    assert "\n" not in message
    return message


def assert_says(message, *words):
    assert [word for word in words if word not in message] == [], message
