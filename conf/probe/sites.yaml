# @package probe.sites
_target_: grokking.callbacks.probes.fourier.SiteEnergy
every: ${probe_every}
modes: 5
