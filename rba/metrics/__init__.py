"""The one bias-metric core: counts in, numbers out."""
