# @package _global_
# Xu (2026), fast regime. The root config holds the rest of it.
skip_zero: null  # Only `mul` leaves out the operand 0.
clip: 1.0
