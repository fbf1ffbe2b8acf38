_target_: old_parts.Halve
every: 10
