_target_: faulty.Awkward
kind: plain
