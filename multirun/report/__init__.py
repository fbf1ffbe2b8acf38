"""The report: figures, verdicts on the published claims, and the pages that show them."""
