"""The two studies: whose they are, their claims and their figures."""

from typing import NamedTuple

from grokking.multirun.report.figure import Catalogue
from grokking.multirun.report.studies import (
    causal_claims,
    fourier_figures,
    geometry_figures,
    manifold_claims,
    onset_claims,
    penalty_claims,
    rate_claims,
    subspace_claims,
)
from grokking.multirun.report.studies.verdicts import Claims


class Paper(NamedTuple):
    credit: str
    claims: Claims
    figures: Catalogue


STUDIES = {
    "The geometry paper": Paper(
        "Yongzhong Xu, “Low-Dimensional and Transversely Curved Optimization Dynamics in Grokking”, arXiv:2602.16746. "
        "Published values are from the paper and from the results in the authors' repository, "
        "skydancerosel/grokking-integrability. Ours use the exact defect, unless they say otherwise.",
        Claims([*onset_claims.CLAIMS, *subspace_claims.CLAIMS, *rate_claims.CLAIMS, *causal_claims.CLAIMS]),
        geometry_figures.FIGURES,
    ),
    "The Fourier study": Paper(
        "Hongchao Zhang, “Grokking and the Fourier Manifold”. Its code and optimiser settings are not public, and each "
        "published value is one run. We fitted the weight decay, and judge on other seeds. A claim that is "
        "contradicted here may still hold in the author's set-up.",
        Claims([*manifold_claims.CLAIMS, *penalty_claims.CLAIMS]),
        fourier_figures.FIGURES,
    ),
}
CLAIMS = [claim for paper in STUDIES.values() for claim in paper.claims]
