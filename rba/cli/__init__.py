"""The `rba` command. Each subcommand parses its options, calls a public function and prints the result."""

from rba.cli.shell import Program

main = Program(
    "rba",
    help="""Measure the bias in a model's decisions, and remove it without retraining.

    \b
    Example:
      rba calibrate --margin 0.05 --split dev
    """,
    subcommands={
        "audit": ("rba.cli.audit:audit", "Measure whether decisions treat the groups alike."),
        "calibrate": ("rba.cli.calibrate:calibrate", "Fix the decisions, and fit a rule for new items."),
        "sweep": ("rba.cli.calibrate:sweep", "Show what each of several limits gains and costs."),
        "check": ("rba.cli.calibrate:check", "Verify calibrated predictions with OR-Tools."),
        "apply": ("rba.cli.apply:apply", "Decide new items with a saved rule."),
        "serve": ("rba.cli.serve:serve", "Decide over HTTP, with a saved rule."),
        "export": ("rba.cli.apply:export", "Write a saved rule as a SQL query."),
        "state": ("rba.cli.state:command", "Explain, override or erase a stored decision."),
        "monitor": ("rba.cli.serve:monitor", "Raise an alarm once live decisions break a limit."),
        "compare": ("rba.cli.audit:compare", "Audit several models on the same items."),
        "bias": ("rba.cli.datasets:bias", "Measure how skewed a table of data is."),
        "balance": ("rba.cli.datasets:balance", "Keep a balanced subset of a table, or weight its rows."),
        "mentions": ("rba.cli.datasets:mentions", "Find labels and groups in text, by lists of words."),
        "samples": ("rba.cli.datasets:samples", "Write the sample files that the tutorials use."),
    },
)
