"""The shape of the loss around a point."""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Vector = Float[Tensor, " P"]


def gradient_and_hessian(loss: Callable[[Tensor], Tensor], params: Vector) -> tuple[Vector, Callable[[Tensor], Tensor]]:
    """The gradient, and a function that multiplies a vector by the Hessian."""
    at = params.detach().requires_grad_()
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # The faster kernels have no second derivative.
        (gradient,) = torch.autograd.grad(loss(at), at, create_graph=True)
    return gradient.detach(), lambda vector: torch.autograd.grad(gradient, at, vector, retain_graph=True)[0]


def sharpness(loss: Callable[[Tensor], Tensor], params: Vector, generator: torch.Generator) -> float:
    """The Hessian's largest eigenvalue, to 1%, by Lanczos iteration on Hessian-vector products."""
    from scipy.sparse.linalg import LinearOperator, eigsh  # Slow to import, and the defect needs this module.

    times_hessian = gradient_and_hessian(loss, params)[1]

    def product(vector: np.ndarray) -> np.ndarray:
        return times_hessian(torch.from_numpy(vector).to(params).flatten()).cpu().double().numpy()

    size = len(params)
    start = torch.randn(size, generator=generator, dtype=torch.float64).numpy()
    if not np.abs(product(start)).max() > 0:
        return 0.0
    hessian = LinearOperator((size, size), product, dtype=np.float64)
    return float(eigsh(hessian, k=1, which="LA", v0=start, tol=1e-2, ncv=min(size, 10))[0][0])


def learning_coefficient(
    loss: Callable[[Tensor, int], Tensor],
    gradient: Callable[[Tensor, int], Tensor],
    params: Vector,
    generator: torch.Generator,
    *,
    draws: int,
    burn_in: int,
    epsilon: float,
    n_beta: float,
    gamma: float,
) -> float:
    """One chain's nβ·(mean sampled loss − loss at θ*), the local learning coefficient (Lau et al. 2023).

    SGLD from θ*: θ ← θ − (ε/2)·(nβ·∇L + γ(θ − θ*)) + √ε·ξ. Both functions take the number of a batch. Each
    draw is compared with θ* on its own batch, which takes the batches' noise out of the difference.
    """
    at, rises = params, []
    for i in range(burn_in + draws):
        noise = torch.randn(len(params), generator=generator).to(params)
        at = at - epsilon / 2 * (n_beta * gradient(at, i) + gamma * (at - params)) + epsilon**0.5 * noise
        if i >= burn_in:
            rises.append(loss(at, i + 1) - loss(params, i + 1))
    return n_beta * float(torch.stack(rises).mean())
