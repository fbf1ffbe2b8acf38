_target_: faulty.Trouble
