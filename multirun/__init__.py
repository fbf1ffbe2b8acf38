"""What spans runs: the launcher, its workers, statistics and figures."""
