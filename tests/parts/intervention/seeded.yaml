_target_: faulty.SeededConstant
