# @package intervention.project
_target_: grokking.callbacks.interventions.project.Project
start: 500
strength: 0.5
basis: trajectory  # Or random, random_blocks, none.
apply_to: gradient  # Or update.
scope: all  # Or matrices, which leaves all other parameters alone.
basis_seed: null  # Take the basis from another seed's baseline.
basis_until: null  # Take it from the baseline's first steps only.
