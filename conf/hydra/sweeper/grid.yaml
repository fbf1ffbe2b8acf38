_target_: hydra_plugins.grokking.Grid
params: {}  # Axes for every block of the grid, as for Hydra's basic sweeper.
direction: minimize  # Or maximize: what score_seeds wants of the objective.
