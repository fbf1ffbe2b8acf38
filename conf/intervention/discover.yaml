# @package intervention.discover
_target_: grokking.callbacks.discover.Discover
lam: ${lam:10}
characters: 3
