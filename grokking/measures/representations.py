"""The shape of the cloud of representations that a model's read-out sees."""

import math

from jaxtyping import Float, Int
from torch import Tensor

from grokking.measures import fourier


def normalised_entropy(points: Float[Tensor, "N d"]) -> Float[Tensor, ""]:
    """The entropy of the covariance's eigenvalues over ln d: 1 for a ball, and 0 for a line.

    Truong et al. (2026), arXiv:2604.13123.
    """
    return fourier.spectral_entropy(points) / math.log(max(points.shape[1], 2))


def class_separation(points: Float[Tensor, "N d"], labels: Int[Tensor, " N"]) -> Float[Tensor, ""]:
    """The mean squared distance between two classes' centres, over that from a point to its class's centre.

    Golwala (2026), arXiv:2604.20923, section 2.3.1. Every class that occurs weighs the same.
    """
    present, group = labels.unique(return_inverse=True)
    centres = fourier.mean_by(points, group, len(present))
    within = fourier.mean_by((points - centres[group]).square().sum(dim=1, keepdim=True), group, len(present)).mean()
    between = 2 * (centres - centres.mean(dim=0)).square().sum() / (len(present) - 1)
    return between / (within + 1e-8)
