"""What `rba`, `vsrl` and `did` share: errors, exit codes, common options and the look."""

from __future__ import annotations

import copy
import gc
import importlib
import importlib.util
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import click

from rba.core import defaults
from rba.core.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_NOT_MET = 3
EXIT_INTERRUPTED = 130
EXIT_CLOSED_PIPE = 141

COMMON, OTHER = "Common options", "Other options"

Decorator: TypeAlias = Callable[[Any], Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the files of an earlier run.")
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=defaults.SEED,
    show_default=True,
    help="The seed of all random choices.",
)


def section(title: str, *options: Decorator) -> Decorator:
    """Add options to a command, in this order, under a title in its `--help`. An inner title wins."""

    def add(command: Any) -> Any:
        # Click's decorators collect their parameters in this list, last first.
        earlier = len(getattr(command, "__click_params__", ()))
        for option in reversed(options):
            command = option(command)
        for parameter in command.__click_params__[earlier:]:
            vars(parameter).setdefault("section", title)
        return command

    return add


class Command(click.Command):
    """A command whose help has sections, and that never lets a repeated option drop a value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        single = [p for p in self.params if isinstance(p, click.Option) and not (p.multiple or p.count)]
        collecting = [copy.copy(each) for each in self.params]
        for each in collecting:
            each.multiple = isinstance(each, click.Option) and not each.count
        parser = click.Command(self.name, params=collecting).make_parser(ctx)
        found = parser.parse_args(list(args))[0]
        for option in single:
            if len(values := list(dict.fromkeys(found.get(str(option.name), ())))) > 1:
                both = f"{values[0]!r} and {values[1]!r}"
                raise InputError(f"{option.opts[0]} takes one value, but was given {both}: keep one")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {COMMON: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", OTHER), []).append(row)
        filled = {title: rows for title, rows in sections.items() if rows}
        for title in sorted(filled, key=lambda title: title == OTHER):
            with formatter.section(title if len(filled) > 1 else "Options"):
                formatter.write_dl(filled[title])


def _adopted(command: click.Command) -> click.Command:
    """A plain click command, or a group of them, with the manners of `Command` and with `--debug`."""
    params = list(command.params)
    if isinstance(command, click.Group):
        inner = {name: _adopted(each) for name, each in command.commands.items()}
        return click.Group(command.name, inner, params=params, callback=command.callback, help=command.help)
    return _debug_option(Command(command.name, params=params, callback=command.callback, help=command.help))


class Program(click.Group):
    """A command group that imports a subcommand only to run it, and turns errors into one line.

    `subcommands` maps a name to ("module:attribute", summary). `needs` names modules of the `torch` extra.
    """

    def __init__(
        self, name: str, *, help: str, subcommands: Mapping[str, tuple[str, str]], needs: Sequence[str] = ()
    ) -> None:
        super().__init__(name, help=help, context_settings={"help_option_names": ["-h", "--help"]})
        self.subcommands, self.needs = subcommands, needs
        click.version_option(package_name="rba-fairness")(self)
        _debug_option(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.subcommands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self.subcommands.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.subcommands:
            return None
        self._require_extra()
        module, attribute = self.subcommands[cmd_name][0].split(":")
        command = _adopted(getattr(importlib.import_module(module), attribute))
        command.name = cmd_name
        return command

    def main(  # type: ignore[override]
        self, args: Sequence[str] | None = None, prog_name: str | None = None, **extra: Any
    ) -> NoReturn:
        words = list(sys.argv[1:] if args is None else args)
        _prepare_process()
        if not self.needs:
            # The solver's systems are too small for threads, which would only spin and delay the start.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        try:
            if not words:
                self._require_extra()
            with self.make_context(self.name, words[:] or ["--help"]) as context:
                self.invoke(context)
            sys.stdout.flush()
        except click.exceptions.Exit as stop:
            sys.exit(stop.exit_code)
        except BrokenPipeError:
            # Python flushes standard output again on exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(EXIT_CLOSED_PIPE)
        except (Exception, KeyboardInterrupt) as error:
            if "--debug" in words:
                raise
            message, status = _explain(error)
            # A database's URL that is given in the wrong place comes back as a path or an extra argument.
            message = re.sub(r"(\w\w:/+[^\s:/@]*:)\S*@", r"\1***@", message)
            click.echo(f"{self.name}: {' '.join(message.splitlines())}", err=True)
            sys.exit(status)
        sys.exit(0)

    def _require_extra(self) -> None:
        for module in self.needs:
            if importlib.util.find_spec(module) is None:
                raise InputError(f'{module} is not installed: in the checkout, run pip install ".[torch]"')


_debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, help="Show the traceback of an error."
)


def _prepare_process() -> None:
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    # A polite kill should clean up half-written outputs as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.stdout is None:
        sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt | click.Abort):
        return "interrupted", EXIT_INTERRUPTED
    if isinstance(error, click.ClickException):
        return f"error: {error.format_message()}", error.exit_code
    if isinstance(error, InputError):
        return f"error: {error}", EXIT_BAD_INPUT
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return f"error: {where}{error.strerror or error}", EXIT_BAD_INPUT
    if isinstance(error, MemoryError):
        return "error: out of memory", EXIT_FAILED
    return f"unexpected {type(error).__name__}: {error} (--debug shows where)", EXIT_FAILED


def print_json(value: Mapping[str, object]) -> None:
    from rba.files.output import to_json

    click.echo(to_json(value).encode(), nl=False)


def console(*, stderr: bool = False) -> Console:
    """A console that never reads a label as markup: style with `rich.text.Text`."""
    from rich.console import Console

    class Screen(Console):
        def on_broken_pipe(self) -> None:
            # rich would exit with 1, which means a failure of ours.
            raise BrokenPipeError

    return Screen(stderr=stderr, markup=False, highlight=False, emoji=False)


def progress_bar() -> Progress:
    """A bar on standard error that leaves no trace, and is silent when that is not a terminal."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

    screen = console(stderr=True)
    screen.quiet = not screen.is_terminal  # Older versions of rich print a blank line even when disabled.
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    return Progress(
        *columns, TimeRemainingColumn(), console=screen, transient=True, disable=not screen.is_terminal
    )


@contextmanager
def stages() -> Iterator[Callable[[str], None]]:
    """A line on standard error that names the stage. It leaves no trace, and is silent off a terminal."""
    screen = console(stderr=True)
    if not screen.is_terminal:
        yield lambda stage: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=screen, transient=True) as line:
        task = line.add_task("Reading", total=None)
        yield lambda stage: line.update(task, description=stage)
