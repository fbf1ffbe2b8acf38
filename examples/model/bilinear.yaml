_target_: bilinear.Bilinear
width: 128
