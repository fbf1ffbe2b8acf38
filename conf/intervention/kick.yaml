# @package intervention.kick
_target_: grokking.callbacks.interventions.kick.Kick
start: 500
every: 50  # For a single kick, set end to start.
amplitude: 100
direction: commutator  # Or random.
orthogonal: true
unit: null
samples: 5
eta: 1.0e-3
