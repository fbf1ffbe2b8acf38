"""The geometry paper's estimators, where the answer is known."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from grokking.analysis import StoredRun
from grokking.measures import defect, pca, subspaces
from grokking.measures.layout import Layout
from grokking.measures.trajectory import Trajectory, grams_until
from helpers import folder


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def quadratic(params, hessian):
    return (hessian.to(params) @ params[..., None])[..., 0]


def test_defect_of_quadratic_losses_has_its_closed_form():
    params, (h_a, h_b) = randn(2, 6), (h + h.mT for h in randn(2, 2, 6, 6, seed=1))
    g_a, g_b = quadratic(params, h_a), quadratic(params, h_b)
    bracket = quadratic(g_a, h_b) - quadratic(g_b, h_a)
    expected = bracket.norm(dim=1) / g_a.norm(dim=1) / g_b.norm(dim=1)
    sample = defect.stable(quadratic, params, (h_a,), (h_b,), 1e-3)
    torch.testing.assert_close(sample.delta, 1e-6 * bracket, rtol=1e-7, atol=0)
    torch.testing.assert_close(sample.defect, expected)
    torch.testing.assert_close(defect.literal(quadratic, params, (h_a,), (h_b,), 1e-3), expected, rtol=1e-5, atol=0)
    torch.testing.assert_close(defect.limit(lambda x, h: x @ h @ x / 2, params[0], (h_a[0],), (h_b[0],)), expected[0])
    assert not defect.stable(quadratic, params, (h_a,), (h_a,), 1e-3).defect.any()


def test_float64_is_used_for_the_rows_that_need_it():
    params, (h_a, h_b) = randn(2, 50).float(), (h + h.mT for h in randn(2, 2, 50, 50, seed=1))
    scale, heights = torch.tensor([1, 1e-6])[:, None, None], []

    def gradient(at, hessian):
        heights.extend([len(at)] * (at.dtype == torch.float64))
        return quadratic(at, hessian)

    pair = (h_a * scale,), (h_b * scale,)
    precise = defect.stable(quadratic, params.double(), *pair, 1e-3).defect
    assert abs(defect.stable(quadratic, params, *pair, 1e-3).defect[1] / precise[1] - 1) > 0.05
    torch.testing.assert_close(defect.exact(gradient, params, [pair], 1e-3)[0].defect, precise, rtol=1e-3, atol=0)
    assert heights == [1] * 4

    narrow = []

    def counting(at, hessian):
        narrow.append(at.dtype == torch.float32)
        return quadratic(at, hessian)

    hopeless = tuple((part[1:],) for (part,) in pair)
    for sample in defect.exact(counting, params[1:], [hopeless] * 5, 1e-3):
        torch.testing.assert_close(sample.defect, precise[1:], rtol=1e-3, atol=0)
    assert sum(narrow) == 5  # The noise, and the first pair.


@pytest.mark.parametrize("setup", ["geometry", "fourier"])
def test_the_probe_matches_the_definition_in_float64_as_gradients_vanish(train, setup):
    results = train(
        f"setup={setup}",
        "probe=[trajectory,defect]",
        "probe.defect.samples=1",
        "probe_every=100",
        "steps=400",
        "eval_every=100",
        "lr=2e-2",
        "wd=0",
        "batch_size=null",
        "model.hidden=64",
    )
    stored = StoredRun(folder(results))
    assert results.metrics.grad_norm.min() < 1e-2
    for record in results.metrics.itertuples():
        (((tokens_a, labels_a), (tokens_b, labels_b)),) = stored.rows(record.step).pairs("defect", 1)

        def descend(*batches, step=record.step):
            model = stored.model(step).double()
            optimizer, lengths = torch.optim.SGD(model.parameters(), lr=1e-3), []
            for tokens, labels in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(tokens[0]), labels[0]).backward()
                lengths.append(1e-3 * torch.nn.utils.get_total_norm([w.grad for w in model.parameters()]))
                optimizer.step()
            return torch.nn.utils.parameters_to_vector(model.parameters()).detach(), lengths[0]

        (ab, step_a), (ba, step_b) = (
            descend((tokens_a, labels_a), (tokens_b, labels_b)),
            descend((tokens_b, labels_b), (tokens_a, labels_a)),
        )
        assert record.defect == pytest.approx(float((ab - ba).norm() / step_a / step_b), rel=0.01)


def test_summary_of_samples():
    one = torch.ones(1, dtype=torch.float64)
    samples = [defect.Commutator(k * torch.tensor([[3.0, 4.0]]), one, one) for k in range(1, 6)]
    columns = {name: float(value) for name, value in defect.summarise(samples, 0.5, [slice(0, 1)]).items()}
    expected = {"defect": 15, "defect_p25": 10, "defect_p75": 20, "commutator_norm": 15, "grad_norm": 2}
    assert columns == pytest.approx(expected | {"attention_fraction": 0.6})


def test_alignment_of_random_and_of_parallel_vectors():
    one, moved = torch.ones(1), randn(1, 2000)
    unrelated = defect.alignment(moved, [defect.Commutator(d[None], one, one) for d in randn(1000, 2000, seed=1)])
    assert (float(unrelated["alignment_ratio"]), float(unrelated["alignment_null"])) == pytest.approx((1, 1), abs=0.08)
    assert float(defect.alignment(moved, [defect.Commutator(-2 * moved, one, one)])["alignment"]) == pytest.approx(1)


def test_pca_equals_an_svd():
    walk = randn(20, 300).cumsum(0) + 50
    _, singular, axes = torch.linalg.svd(walk - walk.mean(0), full_matrices=False)
    gram = pca.gram(walk).numpy()
    np.testing.assert_allclose(pca.shares(gram), singular**2 / singular.square().sum(), atol=1e-9)
    torch.testing.assert_close(
        (pca.directions(walk, 2).double() @ axes[:2].T).abs(), torch.eye(2).double(), atol=1e-5, rtol=0
    )
    assert pca.expanding(gram)[7] == pytest.approx(pca.shares(pca.gram(walk[:7]).numpy())[0])


def test_a_line_has_one_component_and_a_random_walk_six_over_pi_squared():
    steps = np.arange(200)
    line = pca.gram(torch.from_numpy(steps)[:, None] * randn(1, 30)).numpy()
    assert pca.shares(line)[0] == pytest.approx(1)
    assert pca.null_pc1(line, steps, 16384, np.random.default_rng(0), walks=5).mean() == pytest.approx(
        6 / math.pi**2, abs=0.005
    )


@pytest.mark.parametrize(("shrink", "momentum"), [(1.0, 0.0), (0.995, 0.9)])
def test_the_nulls_equal_simulated_walks(shrink, momentum):
    steps, size, simulated = np.arange(0, 401, 20), 400, []
    for seed in range(12):
        weights, velocity, path = 20 * randn(size, seed=seed + 50), 0, []
        for step, noise in enumerate(randn(401, size, seed=seed)):
            path += [weights] * (step in steps)
            velocity = momentum * velocity + (1 - momentum) * noise
            weights = shrink * weights + velocity
        simulated.append(pca.gram(torch.stack(path)).numpy())
    null = pca.null_pc1(simulated[0], steps, size, np.random.default_rng(0), shrink, momentum)
    observed = pca.shares(np.stack(simulated))[:, 0]
    assert null.mean() == pytest.approx(observed.mean(), abs=0.02)
    assert 0.5 < null.std() / observed.std() < 2


def test_removing_the_decay_leaves_what_was_learnt():
    steps, learnt = np.arange(0, 1000, 100), torch.cat([torch.zeros(1, 40), randn(9, 40).cumsum(0)])
    path = learnt + torch.from_numpy(0.999**steps)[:, None] * 100 * randn(1, 40, seed=1)
    np.testing.assert_allclose(pca.without_decay(pca.gram(path).numpy(), steps, 0.999), pca.gram(learnt), atol=1e-6)


def test_block_subspaces_equal_dense_bases():
    layout = Layout({"x": (3,), "u": (6, 5), "y": (2,), "v": (4, 7)})
    params, deltas, blocks = randn(63).float(), randn(4, 63, seed=1), list(layout.matrices.values())
    basis, dense = subspaces.weight_svd(params, blocks, 2), torch.zeros(4, 63)
    for i, block in enumerate(blocks):
        u, _, v = torch.linalg.svd(block.of(params))
        dense[2 * i : 2 * i + 2, block.span] = torch.stack([torch.outer(u[:, k], v[k]).flatten() for k in (0, 1)])
    assert basis.dimension == 4
    torch.testing.assert_close(basis.project(deltas[0].float()), dense.T @ dense @ deltas[0].float())
    torch.testing.assert_close(
        basis.fraction(deltas), (deltas @ dense.double().T).norm(dim=1) / deltas.norm(dim=1), atol=1e-6, rtol=0
    )
    generator = torch.Generator().manual_seed(0)
    drawn = torch.stack(
        [subspaces.random_subspace(63, basis.spans, 2, generator).fraction(deltas) for _ in range(1000)]
    )
    chance = subspaces.chance_fraction(deltas, basis.spans, 2, np.random.default_rng(0))
    torch.testing.assert_close(chance, drawn.mean(0), rtol=0.05, atol=0)


@given(st.integers(4, 12), st.integers(0, 150), st.integers(1, 150))
def test_snapshots_are_bounded_even_and_keep_the_window(limit, last, t_stop):
    def record(end):
        trajectory, path = Trajectory({}, Layout({"w": (2, 3)}), 1, limit), randn(151, 6).cumsum(0).float()
        for step in range(end + 1):
            if trajectory.wants(step) or step == t_stop:
                trajectory.add(step, path[step], step == t_stop)
        return trajectory.export(end, path[end])

    snapshots, data = record(last)
    steps = snapshots["step"].tolist()
    grid = [step for step in steps if step not in (t_stop, last)]
    assert len(steps) <= limit and steps[0] == 0 and steps[-1] == last and (t_stop in steps) == (t_stop <= last)
    spacing = math.gcd(*steps[:-1][1:], *grid) if t_stop > last else math.gcd(*grid)
    assert len(grid) < 3 or set(range(0, grid[-1], spacing)) <= set(steps)
    if t_stop <= last:  # What ends at t_stop does not depend on how far the run went on.
        stopped = record(t_stop)[1]
        assert torch.equal(data["basis"], stopped["basis"])
        torch.testing.assert_close(grams_until(data, t_stop), grams_until(stopped, t_stop))


def test_analyses_of_a_stored_run(train):
    results = train(
        "probe=[trajectory,defect,alignment]",
        "probe.defect.samples=3",
        "probe.alignment.samples=1",
        "steps=50",
        "analysis=[pca,commutators]",
        "analysis.commutators.samples=3",
        "analysis.pca.windows=[30]",
    )
    weights = (
        folder(results).read("trajectory")["encoder.layers.1.self_attn.in_proj_weight"][:, 16:].flatten(1).double()
    )
    for window, count in ("run", 6), ("first 30", 4):
        singular = torch.linalg.svdvals(weights[:count] - weights[:count].mean(0))
        row = results.table("pca").query(f"matrix == 'L1.W_V' and window == '{window}'")
        assert row.pc1.item() == pytest.approx(float(100 * singular[0] ** 2 / singular.square().sum()))
    assert results.table("commutators").defect.tolist() == pytest.approx(results.metrics.defect.tolist(), rel=1e-6)
    projection = results.table("projection").query("basis == 'trajectory'")
    assert set(projection.dimension) == {16}
    np.testing.assert_allclose(projection.rho**2 + projection.fraction**2, 1, atol=1e-6)
    assert results.metrics.alignment.notna().tolist() == [False] + [True] * 5
