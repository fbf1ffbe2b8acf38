_target_: faulty.Misuse
