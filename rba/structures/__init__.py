"""Output structures: what an item may output, and how to decode it under a penalty."""

from rba.structures.base import Structure
from rba.structures.candidates import Candidates
from rba.structures.chain import Chain
from rba.structures.choice import Choice
from rba.structures.decoder import Decoded, Decoder
from rba.structures.multilabel import MultiLabel

__all__ = ["Candidates", "Chain", "Choice", "Decoded", "Decoder", "MultiLabel", "Structure"]
