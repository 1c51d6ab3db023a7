"""Names as they are shown in pages and plots."""

import re

_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Spell out the characters that XML forbids, or that would reorder the text around them."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)
