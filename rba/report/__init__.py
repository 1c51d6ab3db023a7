"""Reports: each kind of JSON summary becomes one document, which is shown in the terminal or as a page.

`summaries.py` is the way in. `document.py` is what a report is made of; `terminal.py` and `page.py` render
it. `audit.py`, `calibration.py`, `numeric.py`, `comparison.py`, `datasets.py` and `serving.py` build the
documents and their plots, with the wording of `findings.py` and, for a calibration's verdict, `answer.py`.
`privacy.py` hides small groups beforehand.
"""
