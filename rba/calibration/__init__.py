"""From a corpus to a result: solve, fit the rule, and audit what each of them changes."""
