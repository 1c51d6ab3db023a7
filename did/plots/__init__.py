"""The plots of a run and of a comparison, in the look of `rba.report.plots`."""
