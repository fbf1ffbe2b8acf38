"""The maths, as functions of tensors that know nothing of Lightning or Hydra."""
