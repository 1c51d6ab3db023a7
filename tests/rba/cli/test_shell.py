"""How a command ends when its process is disturbed."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")

COMMANDS = """
import os, signal, time
import click
from rba.cli.shell import Program, console

@click.command()
def show():
    console().print("a table")

@click.command()
def work():
    signal.raise_signal(signal.Signals[os.environ['SIGNAL']])
    for _ in range(500):
        time.sleep(0.01)

Program("toy", help="", subcommands={name: (f"__main__:{name}", "") for name in ("show", "work")}).main()
"""


def run(command, folder, before="", **streams):
    return subprocess.run(
        [sys.executable, "-c", before + COMMANDS, command],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        check=False,
        **streams,
    )


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_ends_a_command_with_one_line(tmp_path, monkeypatch, name):
    monkeypatch.setenv("SIGNAL", name)
    # A test run in the background inherits an ignored SIGINT.
    result = run("work", tmp_path, "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)")
    assert (result.returncode, result.stderr) == (130, "toy: interrupted\n")


def test_a_closed_pipe_ends_a_table_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    result = run("show", tmp_path, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


def test_a_command_runs_without_standard_output(tmp_path):
    result = run("show", tmp_path, preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr) == (0, "")
