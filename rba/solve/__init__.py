"""The constrained decoder and its checker. They know no data set and no file."""
