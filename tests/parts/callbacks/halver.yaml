_target_: faulty.Halver
