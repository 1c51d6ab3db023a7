"""The debiasing methods: each is a loss, which the one training loop minimises."""

from __future__ import annotations

from did.methods.adjusted import Adjusted
from did.methods.base import Method
from did.methods.baselines import ERM, Balanced, GroupAdjusted, GroupDRO
from did.methods.disent import DisEnt, DisEntBE
from did.methods.reweighting import LfF, LfFBE
from did.methods.two_stage import AFR, DFR, JTT, XRM
from did.plugins import is_plugin, load_plugin, plugin_name
from rba.core.errors import InputError

METHODS: dict[str, type[Method]] = {
    "erm": ERM,
    "lff": LfF,
    "disent": DisEnt,
    "lff-be": LfFBE,
    "disent-be": DisEntBE,
    "adjusted": Adjusted,
    "balanced": Balanced,
    "jtt": JTT,
    "afr": AFR,
    "xrm": XRM,
    "dfr": DFR,
    "groupdro": GroupDRO,
    "group-adjusted": GroupAdjusted,
}
PLAIN = ("erm", "balanced")
"""The methods that learn a shortcut as it is."""


def find_method(method: str | type[Method]) -> type[Method]:
    if isinstance(method, str) and not is_plugin(method):
        if method not in METHODS:
            raise InputError(f"unknown method {method!r}: choose from {', '.join(METHODS)}, or module:Class")
        return METHODS[method]
    found = load_plugin(method) if isinstance(method, str) else method
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"the method {plugin_name(method)} must be a subclass of did.Method")
    return found
