"""A public function's keywords, divided among the dataclasses that declare them, and who then runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from rba.auditing import Audit
from rba.core.json_values import Json
from rba.rule import Rule

if TYPE_CHECKING:
    from rba.calibration.job import Settings
    from rba.calibration.result import Calibration
    from rba.calibration.sweep import Sweep


class Kind(ABC):
    """The public functions for one kind of output: labels, rankings or continuous scores.

    Each method gets the options that were given, and refuses those that mean nothing for its kind.
    """

    @abstractmethod
    def calibrate(self, scores: Any, holdout: Any, options: Json) -> Calibration: ...

    @abstractmethod
    def sweep(
        self, scores: Any, holdout: Any, options: Json, swept: str, limits: Sequence[float]
    ) -> Sweep: ...

    @abstractmethod
    def audit(self, scores: Any, predictions: Any, rule: Rule | None, seed: int, options: Json) -> Audit: ...

    @abstractmethod
    def verify(self, predictions: Any, scores: Any, options: Json) -> Json: ...


def without_none(options: Json, **more: Any) -> Json:
    """The options that were given. The others keep the defaults of their dataclasses."""
    return {name: value for name, value in (options | more).items() if value is not None}


def take(kind: Any, options: Json) -> Json:
    """Removes the options that are fields of a dataclass."""
    return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}


def take_settings(options: Json) -> Settings:
    # An audit does not wait for the solvers to be imported.
    from rba.calibration.job import Settings

    return Settings(**take(Settings, options))
