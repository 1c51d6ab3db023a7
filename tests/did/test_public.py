"""What later versions must keep."""

import subprocess
import sys

import pytest

import did
from did.cli import main

DATA = "data dataset images path label attribute tag skip-bad-images device workers json debug"
TRAINING = (
    "distribution biased-features correlation method destroy destroy-size model image-size augment steps "
    "batch-size learning-rate dev-share weights preset seed precision out overwrite"
)
OPTIONS = {
    "train": f"{DATA} {TRAINING} resume",
    "compare": f"{DATA} {TRAINING} split",
    "eval": f"{DATA} split weights model method",
    "predict": f"{DATA} split weights model method out overwrite",
}


def test_the_public_names():
    names = (
        "Batch Classifier Data Diverged Loss Method Run Setup center_occlusion evaluate from_datasets load "
        "patch_shuffle pixel_shuffle predict read_data train"
    )
    assert [getattr(did, name).__name__ for name in did.__all__] == names.split()


@pytest.mark.parametrize("name", OPTIONS)
def test_the_options_and_their_help(name, command):
    flags = {flag for option in main.get_command(None, name).params for flag in option.opts if flag[0] == "-"}
    assert flags == {f"--{flag}" for flag in OPTIONS[name].split()}
    assert f"  did {name} " in command(f"{name} --help").out


def test_importing_does_not_load_torch():
    code = "import sys, did, did.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
