"""The constrained decoder, which knows no data set and no file. `solver.py` lists its strategies."""
