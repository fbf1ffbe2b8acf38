"""What must hold however torch is set up."""

import pytest
import torch
import torch.nn.functional as F

from grokking import randomness
from grokking.backend.kernel import changed_in_place
from grokking.backend.precision import tensor_cores


def test_tf32_is_switched_off_and_restored_where_the_user_has_set_it_the_new_way():
    products = torch.backends.cuda.matmul
    with tensor_cores(False):
        products.fp32_precision = "tf32"
        with tensor_cores(False):
            assert not products.allow_tf32 and not torch.backends.cudnn.allow_tf32
        assert products.fp32_precision == "tf32"


def test_a_write_shows_without_torchs_private_count(monkeypatch):
    original = torch.tensor([1, torch.nan])
    copy = original.clone()
    monkeypatch.setattr(torch.Tensor, "_version", property(lambda tensor: tensor.no_such_attribute))
    assert not changed_in_place(copy, original)
    assert changed_in_place(copy.add_(1), original)


def test_keyed_draws_have_their_distributions_and_differ_by_seed_step_and_order():
    def draws(stream, step):
        with randomness.KeyedDraws(torch.tensor(stream), torch.tensor(step), "test"):
            x = torch.ones(200, 200)
            assert F.dropout(x, 0.25, training=False) is x
            return torch.stack(
                [F.dropout(x, 0.25), F.dropout(x, 0.25), torch.rand_like(x), torch.randn(200, 200)]
            ).flatten(1)

    found = draws(1, 0)
    assert torch.equal(found, draws(1, 0))
    assert found[0].unique().tolist() == pytest.approx([0, 4 / 3])
    assert found.mean(dim=1).tolist() == pytest.approx([1, 1, 0.5, 0], abs=0.02)
    assert found.var(dim=1).tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 12, 1], rel=0.03)
    correlations = torch.cat([found, draws(2, 0), draws(1, 1)]).corrcoef()
    assert (correlations - torch.eye(12)).abs().max() < 0.02
