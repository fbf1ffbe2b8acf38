"""The two studies' figures, and the verdicts on their claims."""
