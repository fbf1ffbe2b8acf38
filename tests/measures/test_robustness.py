"""The damage that the analysis `robustness` does, where the answer is known."""

import pytest
import torch

from grokking.measures import robustness
from grokking.measures.layout import Layout
from grokking.measures.subspaces import random_subspace

LAYOUT = Layout({"small": (4, 5), "bias": (3,), "large": (6, 5), "zero": (2, 2)})
SCALES = {"small": 0.01, "bias": 1, "large": 100, "zero": 0}


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def params():
    draws = LAYOUT.named(torch.randn(LAYOUT.size, generator=torch.Generator().manual_seed(1)))
    return LAYOUT.flat({name: SCALES[name] * draw for name, draw in draws.items()})


@pytest.mark.parametrize("bits", [2, 3, 8])
def test_quantisation_equals_pytorchs(params, bits):
    top, found = 2 ** (bits - 1) - 1, LAYOUT.named(robustness.quantised(params, LAYOUT, bits))
    for name, weight in LAYOUT.named(params).items():
        if name in ("small", "large"):
            weight = torch.fake_quantize_per_tensor_affine(weight, float(weight.abs().max()) / top, 0, -top, top)
        torch.testing.assert_close(found[name], weight)


def test_noise_is_relative_to_each_matrix(params):
    moves = LAYOUT.named(robustness.with_noise(params, LAYOUT, 0.2, seeded()) - params)
    for name, weight in LAYOUT.named(params).items():
        assert float(moves[name].norm()) == pytest.approx(0.2 * float(weight.norm()) * (name != "bias"), rel=1e-4)


def test_a_move_within_a_subspace_stays_there(params):
    span = LAYOUT.blocks["large"].span
    subspace = random_subspace(LAYOUT.size, [span], 2, seeded())
    move = robustness.moved_within(params, subspace, 0.5, seeded()) - params
    assert float(subspace.fraction(move[None])) == pytest.approx(1, abs=1e-5)
    assert float(move.norm()) == pytest.approx(0.5 * float(params[span].norm()), rel=1e-4)
