"""From a command line to jobs, through Hydra: our sweeper, launcher and config source."""
