"""The four-run geometry sweep in the `modelbatch` package, training steps only: pip install modelbatch, then

python benchmarks/with_modelbatch.py
"""

import time
import warnings

import torch
import torch.nn.functional as F
from modelbatch import ModelBatch
from modelbatch.optimizer import OptimizerFactory
from stock import OPERATIONS, Encoder

WARM_UP, STEPS = 5, 100

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_flush_denormal(True)
    models = ModelBatch([Encoder(97) for _ in range(4)], shared_input=False)
    settings = {"lr": 1e-3, "betas": (0.9, 0.98), "weight_decay": 1.0}
    optimizer = OptimizerFactory(torch.optim.AdamW).create_optimizer(models, [dict(settings) for _ in range(4)])
    for step in range(WARM_UP + STEPS):
        if step == WARM_UP:
            began = time.perf_counter()
        tokens = torch.randint(97, (4, 512, 2))
        labels = torch.stack([op(*pairs.T) % 97 for op, pairs in zip(OPERATIONS.values(), tokens, strict=False)])
        optimizer.zero_grad()
        models.compute_loss(models(tokens), labels, F.cross_entropy).backward()
        optimizer.step()
    print(f"{(time.perf_counter() - began) / STEPS * 1000:.0f} ms for a step of all four runs")
