"""Probes of the loss landscape."""

from typing import ClassVar

import torch

from grokking.backend.kernel import Tensors
from grokking.callbacks.probe import RowProbe
from grokking.config import Count, Node, NonNegative, Positive, ProbeBatchSize, Samples, StepNumber
from grokking.measures import landscape
from grokking.rows import Rows


class Sharpness(RowProbe):
    """The top eigenvalue of the Hessian of the task loss, on the first `examples` training examples."""

    def __init__(self, examples: ProbeBatchSize) -> None:
        self.examples = examples

    def measure_row(self, row: Rows) -> Tensors:
        (run,), params = row.runs, row.params[0]
        batch, generator = row.evaluator.first_examples(run, self.examples), run.generator("sharpness", row.step)
        top = landscape.sharpness(lambda at: row.evaluator.loss(at, *batch), params, generator)
        return {"sharpness": torch.tensor(top)}


class LearningCoefficient(RowProbe):
    """The local learning coefficient: its mean and spread over chains. Calibrate ε, nβ and γ to the model."""

    brief: ClassVar[Node] = {"chains": 2, "draws": 2, "burn_in": 1}

    def __init__(
        self,
        chains: Samples,
        draws: Count,
        burn_in: StepNumber,
        epsilon: Positive,
        n_beta: Positive,
        gamma: NonNegative,
    ) -> None:
        self.chains, self.draws, self.burn_in = chains, draws, burn_in
        self.epsilon, self.n_beta, self.gamma = epsilon, n_beta, gamma

    def measure_row(self, row: Rows) -> Tensors:
        estimates = torch.tensor([self._chain(row, f"chain {i}") for i in range(self.chains)])
        return {"llc": estimates.mean(), "llc_spread": estimates.std(correction=0)}

    def _chain(self, row: Rows, purpose: str) -> float:
        batches, evaluator = row.batches(purpose, self.burn_in + self.draws + 1), row.evaluator
        return landscape.learning_coefficient(
            lambda at, i: evaluator.mean_loss(at[None], *batches[i])[0],
            lambda at, i: evaluator.gradient(at[None], *batches[i])[0],
            row.params[0],
            row.runs[0].generator(purpose, row.step),
            draws=self.draws,
            burn_in=self.burn_in,
            epsilon=self.epsilon,
            n_beta=self.n_beta,
            gamma=self.gamma,
        )
