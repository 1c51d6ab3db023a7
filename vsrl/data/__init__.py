"""Readers of annotations, groups and features. None of them imports torch."""
