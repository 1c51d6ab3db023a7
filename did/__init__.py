"""Train classifiers that ignore spurious correlations."""
