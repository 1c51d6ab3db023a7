"""Annotations, groups and features, and the outputs that they define."""
