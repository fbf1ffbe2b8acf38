"""The check of the fast path on first use, and what happens where a level of it fails or is wrong."""

import gc

import pytest
import torch

import second_device
from grokking.backend import program
from helpers import CHEAP_DEFECT, folder, weights

SMALL = ["model=mlp", "p=7", "steps=4", "eval_every=2", "seed=0,1"]
COMPILED = [*SMALL, "compile=true"]
UPDATE, SCORES = "params", "loss"  # An output that only that function has.


def way(results):
    (found,) = {
        repr(each.summary()["arithmetic"]): each.summary()["arithmetic"] for each in results.folders.values()
    }.values()
    return {key for key in ("compiled", "stacked", "graph") if found.get(key)}, " ".join(found.get("fallbacks", []))


def assert_right(results, train, *overrides):
    expected = train(*overrides, "device=cpu", "compile=false", out="cpu")
    for seed in 0, 1:
        torch.testing.assert_close(weights(results, f"seed == {seed}"), weights(expected, f"seed == {seed}"))
    assert results.metrics.test_loss.tolist() == pytest.approx(expected.metrics.test_loss.tolist(), rel=1e-5)


@pytest.fixture
def spoil(monkeypatch):
    """Let compiled programs pass an output through a function of it and of the inputs."""

    def install(output, change):
        call = program.Program.__call__

        def spoilt(self, inputs):
            found = call(self, inputs)
            return found | {output: change(found[output], inputs)} if self.compiled and output in found else found

        monkeypatch.setattr(program.Program, "__call__", spoilt)

    return install


def _step_too_long(params, inputs):
    return params + 0.002 * (params - inputs["params"])


def _last_row_stands_still(params, inputs):
    return torch.cat([params[:-1], inputs["params"][-1:]])


def _crash(*_, **__):
    raise RuntimeError("Triton Error [CUDA]: invalid argument")


@pytest.mark.parametrize(
    ("output", "change", "cause"),
    [
        (UPDATE, _step_too_long, "in params by 0.2"),
        (UPDATE, _last_row_stands_still, "in params by 100%"),
        ("g", lambda gradient, _: gradient * torch.nan, "differs"),
        (UPDATE, _crash, "Triton Error"),
    ],
)
def test_a_wrong_compiled_step_is_dropped_and_the_graph_kept(train, gpu, spoil, capsys, output, change, cause):
    spoil(output, change)
    kept, told = way(results := train(*COMPILED))
    assert kept == {"stacked", "graph"} and told.startswith("Training uncompiled") and cause in told
    assert capsys.readouterr().out.count("Training uncompiled") == 1
    assert_right(results, train, *SMALL)


@pytest.mark.parametrize(("change", "cause"), [(lambda loss, _: loss * 1.001, "in loss by 0.1"), (_crash, "Triton")])
def test_a_wrong_compiled_measurement_is_dropped(train, gpu, spoil, change, cause):
    spoil(SCORES, change)
    kept, told = way(results := train(*COMPILED))
    assert kept == {"compiled", "stacked", "graph"} and told.startswith("Measuring uncompiled") and cause in told
    assert_right(results, train, *SMALL)


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_failed_compilation_reaches_the_summary(train, gpu, monkeypatch, device):
    monkeypatch.setattr(program, "compile_function", _crash)
    kept, told = way(train(*COMPILED, f"device={device}"))
    assert kept == ({"stacked", "graph"} if device == "auto" else set())
    assert "Training uncompiled" in told and "Measuring uncompiled" in told


def _keeps_its_first_batch(graph, replay=second_device._Graph.replay):
    graph.operations = [entry for entry in graph.operations if "xor" not in str(entry[0])]
    replay(graph)


@pytest.mark.parametrize(
    ("target", "mock", "cause"),
    [
        ("torch.cuda.graph", _crash, "invalid argument"),
        ("second_device._Graph.replay", _keeps_its_first_batch, "differs"),
        ("second_device._Graph.replay", lambda graph: None, "differs"),
    ],
)
def test_a_failed_or_wrong_graph_is_dropped(train, gpu, monkeypatch, target, mock, cause):
    monkeypatch.setattr(target, mock)
    kept, told = way(results := train(*COMPILED))
    assert kept == {"compiled", "stacked"} and told.startswith("Training without a CUDA graph") and cause in told
    assert (gpu.sync_debug_mode, gc.isenabled()) == ("default", True)
    assert_right(results, train, *SMALL)


def test_a_wrong_stack_leaves_the_runs_to_train_in_turn(train, gpu, monkeypatch):
    def mixing(function):
        return lambda rows: {k: v.flip(0) if k == "g" else v for k, v in torch.func.vmap(function)(rows).items()}

    monkeypatch.setattr("grokking.backend.kernel.vmap", mixing)
    kept, told = way(results := train(*COMPILED))
    assert not kept and told.startswith("Training one run at a time") and "uncompiled" not in told
    assert_right(results, train, *SMALL)


def test_lack_of_memory_halves_the_group_and_keeps_the_graph(train, gpu, monkeypatch, capsys):
    capture, errors = torch.cuda.graph, [torch.OutOfMemoryError("CUDA out of memory")]

    def once_too_large(*arguments, **options):
        if errors:
            raise errors.pop()
        return capture(*arguments, **options)

    monkeypatch.setattr(torch.cuda, "graph", once_too_large)
    assert way(train(*SMALL)) == ({"stacked", "graph"}, "")
    assert "two halves" in capsys.readouterr().out


@pytest.mark.parametrize("others", [["precision=bf16"], ["intervention=egd", "lr=1e-3,1e20"], ["optimizer=lion"]])
def test_rounding_is_no_reason_to_fall_back(train, gpu, spoil, monkeypatch, others):
    """Adam, Lion and egd all turn the rounding of a tiny gradient into a whole step. Autocast needs the real CPU."""
    monkeypatch.setattr("grokking.backend.kernel.stacks_rows", lambda device: True)
    rounding = 2**-9 if "precision=bf16" in others else 2**-23
    noise = torch.randn(10**4, generator=torch.Generator().manual_seed(0)) * rounding
    spoil(
        "g",
        lambda gradient, _: gradient + noise[: gradient.shape[1]] * gradient.std(dim=1, keepdim=True) * (gradient != 0),
    )
    assert way(train(*COMPILED, "model.layers=2", "device=cpu", *others)) == ({"compiled", "stacked"}, "")


@pytest.mark.parametrize("precision", ["tf32", "fp32"])
def test_an_error_of_tf32s_size_passes_only_where_it_was_asked_for(train, gpu, spoil, precision):
    spoil("g", lambda gradient, _: gradient * (1 + 2**-10))
    assert ("compiled" in way(train(*COMPILED, f"precision={precision}"))[0]) == (precision == "tf32")


def test_runs_that_end_cost_no_compilation_until_they_have_cost_as_much(train, gpu, monkeypatch):
    """Four runs end together at step 2 and three at step 4, and the last goes on alone."""
    short = [*SMALL, "compile=true", "probe=defect", *CHEAP_DEFECT, "probe_every=4", "seed=range(8)"]
    monkeypatch.setattr("grokking.training.run.Run.end", property(lambda run: [8, 4, 4, 4, 2, 2, 2, 2][run.seed]))
    monkeypatch.setattr("grokking.measures.defect.NOISE_ALLOWED", torch.inf)
    monkeypatch.setattr("grokking.backend.agreement.MOST_ROWS", 1)
    padded = train(*short, "steps=8")
    assert [shapes[0][0] for shapes in gpu.compilations] == [8] * 4
    gpu.compilations.clear()
    monkeypatch.setattr("grokking.backend.kernel.WORTH_A_COMPILATION", 1)
    shrunk = train(*short, "steps=8", out="shrunk")
    assert sorted(shapes[0][0] for shapes in gpu.compilations) == [1, 1, 1, 1, 4, 4]  # Only measurements saw four.
    assert shrunk.metrics.test_loss.tolist() == pytest.approx(padded.metrics.test_loss.tolist(), rel=1e-5)
    assert shrunk.metrics.defect.tolist() == pytest.approx(padded.metrics.defect.tolist(), rel=1e-2, nan_ok=True)


def test_no_graph_outlives_its_stack(train, gpu, monkeypatch):
    capture, alive = torch.cuda.graph, []

    def counting(*arguments, **options):
        alive.append((len(gpu.graphs), gc.isenabled()))
        return capture(*arguments, **options)

    monkeypatch.setattr(torch.cuda, "graph", counting)
    monkeypatch.setattr("grokking.backend.kernel.WORTH_A_COMPILATION", 1)
    monkeypatch.setattr("grokking.training.run.Run.end", property(lambda run: 8 if run.seed else 2))
    train(*SMALL, "steps=8", "model.hidden=8,16")
    assert alive == [(0, False)] * 4 and not gpu.graphs


def test_dropout_and_random_sketches_keep_the_graph_and_do_not_depend_on_company(train, gpu):
    drawing = [*SMALL, "model.dropout=0.5", "optimizer=sgd", "lr=0.1"]
    company, alone = train(*drawing, "compile=true"), train(*drawing, "seed=1", out="alone")
    assert way(company) == ({"compiled", "stacked", "graph"}, "")
    torch.testing.assert_close(weights(company, "seed == 1"), weights(alone))
    assert way(train(*SMALL, "intervention=egd", "intervention.egd.rank=2", out="egd"))[0] == {"stacked"}


OWN = """
import torch
from torch import nn

class Own(nn.Module):
    def __init__(self, vocab, classes, draws: bool):
        super().__init__()
        self.table, self.head, self.draws = nn.Embedding(vocab, 4), nn.Linear(4, classes), draws
        self.buffer, self.attribute = nn.Buffer(torch.arange(4.0)), torch.ones(4)
        self.frozen = nn.Parameter(torch.ones(4), requires_grad=False)

    def forward(self, tokens):
        x = self.table(tokens).sum(dim=1) * self.frozen + self.buffer * self.attribute
        return self.head(x * torch.randint_like(x, 2) if self.draws and self.training else x)
"""


def test_a_users_constants_keep_the_graph_and_other_draws_are_announced(train, gpu, tmp_path):
    (tmp_path / "parts/model").mkdir(parents=True)
    (tmp_path / "parts/with_constants.py").write_text(OWN)
    (tmp_path / "parts/model/own.yaml").write_text("_target_: with_constants.Own\ndraws: false\n")
    own = [*SMALL, "model=own", "model.width=DEFAULT", "model.hidden=DEFAULT"]
    options = ["--config-dir", str(tmp_path / "parts")]
    results = train(*own, options=options)
    assert way(results) == ({"stacked", "graph"}, "")
    assert {"buffer", "frozen"} < folder(results, "seed == 0").read("weights").keys()
    kept, told = way(train(*own, "model.draws=true", out="draws", options=options))
    assert not kept and "draws random numbers other than" in told
