"""Reports: one document for each kind of summary, shown in the terminal or as a page."""
