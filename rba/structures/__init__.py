"""Output structures: what an item may output, and how to decode it under a penalty."""
