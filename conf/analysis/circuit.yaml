# @package analysis.circuit
_target_: grokking.analysis.circuit.Circuit
