# @package probe.sites
_target_: grokking.callbacks.fourier.SiteEnergy
every: ${probe_every}
modes: 5
