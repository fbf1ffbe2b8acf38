_target_: faulty.Odd
kind: plain
