"""From a command line to configs, through Hydra."""
