"""Measure bias amplification, and remove it under corpus-level constraints."""
