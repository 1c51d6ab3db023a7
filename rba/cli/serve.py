"""`rba serve` and `rba monitor`: decide over HTTP, and watch live decisions."""

from __future__ import annotations

import json
import os
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from rba.cli.options import OUTPUT, PATH, options, stated
from rba.cli.output import Delivery
from rba.cli.shell import COMMON, EXIT_NOT_MET, section
from rba.cli.state import (
    refuse_without_state,
    rule_argument,
    state_option,
    stream_options,
    take_stream_options,
)
from rba.core import defaults
from rba.core.errors import InputError


@click.command()
@rule_argument
@section(
    COMMON,
    click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        metavar="ADDRESS",
        help="Where to listen. Any address but loopback needs a token in the environment variable RBA_TOKEN.",
    ),
    click.option(
        "--port",
        default=8000,
        show_default=True,
        type=click.IntRange(0, 65535),
        metavar="N",
        help="0 takes a free one.",
    ),
)
@stream_options
@click.option(
    "--max-bytes",
    default=defaults.REQUEST_BYTES,
    show_default=True,
    type=click.IntRange(1),
    metavar="N",
    help="The largest request that is accepted.",
)
@options("as_json")
def serve(
    rule_file: Path | None,
    host: str,
    port: int,
    state: str | None,
    allow_unmet: bool,
    max_bytes: int,
    as_json: bool,
    **given: Any,
) -> None:
    """Answer POST /decide by a rule, until stopped. GET /openapi.json describes every route.

    Without --state it serves the fixed rule. With it, each decision is committed before it is answered, and
    all replicas on that state keep the rule's limits together. It needs: pip install "rba-fairness[serve]"

    \b
    Examples:
      rba serve fixed/rule.json --state state.db
      rba serve fixed/rule.json --state postgresql://rba@db/decisions --host 0.0.0.0
    """
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError('rba serve needs a web server, which is an extra: pip install "rba-fairness[serve]"')
    from rba.rule import Rule
    from rba.serving import service
    from rba.serving.deciders import Decider, FixedDecider, StreamDecider

    streaming, token = take_stream_options(given), os.environ.get("RBA_TOKEN", "").strip() or None
    if state is None:
        refuse_without_state(rule_file, streaming)
    service.require_token(host, token)
    # The port comes first, so that a service that cannot start hands no state to a new rule.
    with service.listen(host, port) as listener:
        decider: Decider
        if state is None:
            decider = FixedDecider(Rule.load(str(rule_file)), allow_unmet=allow_unmet)
        else:
            decider = StreamDecider(rule_file, state, allow_unmet=allow_unmet, **streaming)
        with closing(decider):
            app = service.create_app(decider, token=token, most_bytes=max_bytes)
            url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            started = {"format": "rba-serve", "format_version": 1, "url": url}
            what = "the fixed rule" if state is None else "the stream"
            click.echo(json.dumps(started) if as_json else f"Serving {what} on {url}")
            service.run(app, listener)


_READING = ("label", "prediction", "group", "id", "true_label", "true_group", "ignore", "missing", "header")


@click.command()
@rule_argument
@section(
    COMMON,
    click.option(
        "--predictions", type=PATH, metavar="FILE", help="The decisions, a row for each, oldest first."
    ),
    state_option("Read the decisions in this state of a stream, in place of --predictions."),
    click.option(
        "--time", metavar="COLUMN", help="Put the rows in the order of these numbers or ISO 8601 times."
    ),
    click.option(
        "--confidence",
        default=defaults.MONITOR_CONFIDENCE,
        show_default=True,
        metavar="LEVEL",
        help="The chance that decisions which meet the requirements never raise an alarm.",
    ),
)
@options(*_READING, *OUTPUT)
def monitor(rule_file: Path | None, **given: Any) -> None:
    """Read a rule's decisions in order, and raise an alarm once a requirement is clearly broken.

    Run it on the growing log as often as you like: that adds no false alarms. An alarm exits with 3.

    \b
    Examples:
      rba monitor fixed/rule.json --predictions decisions.csv --time decided_at
      rba monitor --state stream.db --out watch
    """
    from rba.serving.monitor import FORMAT, monitor

    asked = stated(given)
    delivery = Delivery.take(asked)
    delivery.check(FORMAT)
    result = monitor(rule_file, **asked)
    delivery.deliver(result)
    if result.alarms:
        click.get_current_context().exit(EXIT_NOT_MET)
