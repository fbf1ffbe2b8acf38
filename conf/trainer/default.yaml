# Options of Lightning's Trainer go here, as in trainer.accumulate_grad_batches=2. None is set by default.
{}
