"""Adam, with decoupled or coupled decay."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.optim.adam import adam

from grokking.backend.kernel import Tensors
from grokking.config import Decay, Positive
from grokking.piece import Held, Optimizer, Step, Vector
from grokking.training.run import Run


class AdamW(Optimizer):
    """Δθ = −lr·(m̂ / (√v̂ + ε) + wd·θ) (Loshchilov and Hutter 2019, Algorithm 2)."""

    held_as: ClassVar[dict[str, Held]] = {f"beta{i}": Held(f"rate{i}", complement=True) for i in (1, 2)}

    def __init__(self, beta1: Decay, beta2: Decay, eps: Positive) -> None:
        # 1 − β is what matters, and float32 holds it better than it holds β.
        self.rate1, self.rate2, self.eps = torch.tensor([1 - beta1, 1 - beta2, eps])

    def prepare(self, run: Run) -> None:
        self.mean, self.square = torch.zeros_like(run.params), torch.zeros_like(run.params)

    def update(self, gradient: Vector, step: Step) -> Vector:
        return -step.lr * (self._direction(gradient, step) + step.wd * step.params)

    def in_place(
        self, state: Tensors, weights: list[Tensor], gradients: list[Tensor], t: int, lr: float, wd: float
    ) -> bool:
        """PyTorch's kernel goes over the weights once, and `update` fifteen times. A subclass has its own rule."""
        if type(self) not in (AdamW, Adam):
            return False
        sizes = [weight.numel() for weight in weights]
        means, squares = (list(state[f"optimizer/{key}"].split(sizes)) for key in ("mean", "square"))
        rate1, rate2, eps = (float(state[f"optimizer/{key}"]) for key in ("rate1", "rate2", "eps"))
        done = torch.full([len(weights)], t - 1, dtype=torch.float32, device=weights[0].device)
        adam(
            [weight.view(-1) for weight in weights],
            [gradient.view(-1) for gradient in gradients],
            means,
            squares,
            [],
            list(done.unbind()),
            fused=True,
            decoupled_weight_decay=type(self) is AdamW,
            amsgrad=False,
            beta1=1 - rate1,
            beta2=1 - rate2,
            lr=lr,
            weight_decay=wd,
            eps=eps,
            maximize=False,
        )
        return True

    def _direction(self, gradient: Vector, step: Step) -> Vector:
        self.mean = self.mean + self.rate1 * (gradient - self.mean)
        self.square = self.square + self.rate2 * (gradient * gradient - self.square)
        seen1, seen2 = (-torch.expm1(step.t * torch.log1p(-rate)) for rate in (self.rate1, self.rate2))
        return self.mean * (1 / seen1) / ((self.square * (1 / seen2)).sqrt() + self.eps)  # Dividing is slow.


class Adam(AdamW):
    """Adam with coupled decay: wd·θ joins the gradient, as in `torch.optim.Adam`."""

    def update(self, gradient: Vector, step: Step) -> Vector:
        return -step.lr * self._direction(gradient + step.wd * step.params, step)
