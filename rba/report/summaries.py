"""From any command's JSON summary to its report."""

from __future__ import annotations

from typing import Any

from rba.core.json_values import Json


def terminal_report(summary: Json, *, verbose: bool = False) -> Any:
    """What a command prints, chosen by the summary's `format`."""
    from rba.report import (
        terminal,
        terminal_balance,
        terminal_bias,
        terminal_calibration,
        terminal_changes,
        terminal_comparison,
        terminal_mentions,
        terminal_monitor,
        terminal_stream,
        terminal_sweep,
    )

    kind = summary["format"]
    if kind == "rba-apply":
        report = terminal_stream.stream_report if summary["stream"] else terminal_changes.apply_report
        return report(summary, group_known=summary.get("group_known", True), positive=summary.get("positive"))
    long = {
        "rba-audit": terminal.audit_report,
        "rba-summary": terminal_calibration.calibration_report,
        "rba-sweep": terminal_sweep.sweep_report,
    }
    short = {
        "rba-bias": terminal_bias.bias_report,
        "rba-balance": terminal_balance.balance_report,
        "rba-compare": terminal_comparison.comparison_report,
        "rba-mentions": terminal_mentions.mentions_report,
        "rba-monitor": terminal_monitor.monitor_report,
    }
    return long[kind](summary, verbose=verbose) if kind in long else short[kind](summary)
