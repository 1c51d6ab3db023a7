"""Scores that are used as they are, such as a price or a risk: their distributions are compared by group."""
