"""What would silently do nothing, or be misread, is refused before anything is written."""

import re

import pytest
import torch
from torch import nn

from grokking.errors import UserError, nearest
from grokking.training.network import Network
from helpers import CHEAP_DEFECT, PARTS, folder, weights


def own(group, name):
    return [
        f"{group}={'misuse' if group == 'intervention' else 'trouble'}",
        f"{group}.{'misuse' if group == 'intervention' else 'trouble'}._target_=faulty.{name}",
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (own("intervention", "Typo"), "Typo.gradients is never called. Did you mean gradient? The hooks are initial"),
        (own("intervention", "TypoBesideAHook"), "gradients is never called"),
        (["+callbacks.x._target_=lightning.pytorch.callbacks.EMAWeightAveraging"], "no record would show it"),
        (own("intervention", "FarTypo"), "grad is never called. Did you mean gradient?"),
        (own("intervention", "SetsUp"), "setup is Lightning's hook"),
        (["model._target_=faulty.Awkward", "model.kind=helper"], "changes state that cannot be checkpointed"),
        (own("intervention", "LightningHook"), "on_before_optimizer_step is Lightning's hook"),
        (own("intervention", "OnlyReports"), "has no hook that would do anything"),
        (own("probe", "ProbeTypo"), "Did you mean measure?"),
        (["+callbacks.x._target_=faulty.OnlyValidates"], "no hook of Lightning's training loop"),
        (["intervention=project"], "would never act: start=500 leaves out all of steps 1 to 20"),
        (["intervention=kick", "intervention.kick.start=0"], "start=0, every=50 leaves out"),
        (["intervention=grokfast", "intervention.grokfast.start=21"], "would never act"),
        (["intervention=grokfast", "intervention.grokfast.end=0"], "would never act"),
        (
            ["op=c12,d6", "p=DEFAULT", "intervention=fourier", "intervention.fourier.modes=2"],
            "elements of d6 have no cyclic order",
        ),
        (["op=s4", "p=DEFAULT", "probe=progress"], "elements of s4 have no cyclic order"),
        (["op=s4", "p=DEFAULT", "probe=sites", "model=transformer"], "elements of s4 have no cyclic order"),
        (["op=a4", "p=DEFAULT", "curriculum=relevant_first"], "elements of a4 have no cyclic order"),
        (["task=dyck", "p=DEFAULT", "intervention=dual"], "tokens have no cyclic order"),
        (["split=a+b<p", "curriculum=relevant_first"], "admits every training pair at once"),
        (["split=a+b>=p", "curriculum=relevant_first"], "admits every training pair at once"),
        (["loss=mse", "probe=collapse"], "loss=mse has none"),
        (["batch_size=1048576"], "is over both 65,536"),
        (["trainer.max_steps=5"], "set from the key steps"),
        (["fuse=false", "compile=true"], "needs the fused step"),
        (["optimizer._target_=torch.optim.Rprop"], "takes no weight_decay"),
        (["optimizer._target_=torch.optim.SGD", "optimizer.lr=1"], "Set lr instead"),
        (["model._target_=grokking.encoder.Encoder"], "it is now grokking.models.encoder.Encoder"),
    ],
)
def test_refusals(train, tmp_path, overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        train(*overrides, options=PARTS)
    assert not (tmp_path / "runs").exists()


def test_neutral_values_stay_allowed(train):
    assert train("intervention=[project,fourier]", "lam=0", "steps=0").runs.steps.tolist() == [0, 0]


def test_fourier_energy_is_measured_only_in_the_rows_that_have_residues(train, capsys):
    metrics = train("op=d6,c12", "p=DEFAULT", "probe=DEFAULT", "steps=0", *CHEAP_DEFECT).metrics
    assert metrics.groupby(metrics.run.str.contains("c12")).fourier_energy.count().tolist() == [0, 1]
    assert "fourier is left out" in capsys.readouterr().out


def test_a_hook_that_draws_from_numpy_is_refused(train, capsys):
    train(*own("intervention", "NumpyNoise"), options=PARTS, status=1)
    assert "Use torch.randn" in capsys.readouterr().err


@pytest.fixture
def branch(train):
    return f"branch={folder(train('probe=checkpoints', 'model=mlp', out='parent')).path / 'checkpoints/20.safetensors'}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["steps=10"], "ends before step 20"),
        (["steps=30", "init_scale=1,8"], "init_scale=8 has no effect on a branch"),
        (["steps=30", "intervention=grokfast", "intervention.grokfast.end=20"], "steps 21 to 30"),
        (["steps=30", "curriculum=small_p", "curriculum.small_p.p=7"], "sets the initial weights"),
    ],
)
def test_refusals_on_a_branch(train, branch, overrides, message):
    with pytest.raises(UserError, match=message):
        train(branch, "model=mlp", *overrides)


def test_a_branch_may_record_at_other_steps(train, branch):
    assert train(branch, "model=mlp", "steps=28", "eval_every=4").metrics.step.tolist() == [0, 20, 24, 28]


def test_a_changed_optimiser_restarts_its_moments_and_their_count(train, branch):
    """Adam's first step moves each weight by the learning rate."""
    command = [branch, "model=mlp", "optimizer.beta2=0.999", "wd=0"]
    moved = weights(train(*command, "steps=21")) - weights(train(*command, "steps=20", out="start"))
    assert float(moved.abs().max()) == pytest.approx(1e-3, rel=1e-3)


def modules(**named):
    return nn.ModuleDict({name: nn.Linear(4, 4) if part is None else part for name, part in named.items()})


@pytest.mark.parametrize("out", ["out_proj", "o_proj"])
def test_separate_projections_are_all_found_in_their_layers(out):
    layers = nn.ModuleList(
        modules(attn=modules(k_proj=None, v_proj=None, q_proj=None, **{out: None})) for _ in range(2)
    )
    layout = Network(layers, 4).layout
    assert sorted(layout.matrices) == sorted(f"L{i}.W_{kind}" for i in (0, 1) for kind in "QKVO")
    assert layout.matrices["L1.W_Q"] == layout.blocks["1.attn.q_proj.weight"]


def test_attention_that_cannot_be_told_by_name_gives_every_matrix():
    layout = Network(modules(attn=modules(qkv=None, out_proj=None), head=None), 4).layout
    assert list(layout.matrices) == ["attn.qkv.weight", "attn.out_proj.weight", "head.weight"]


def test_embeddings_are_known_by_their_kind_and_not_by_three_letters():
    model = modules(pos=nn.Embedding(9, 4), tokens=nn.Embedding(5, 4), post_mlp=None, pos_ffn=None, head=None)
    model.W_pos, model.W_compose = nn.Parameter(torch.ones(2, 4)), nn.Parameter(torch.ones(4, 4))
    network = Network(model, 5)
    assert sorted(network.hidden_matrices) == ["W_compose", "pos_ffn.weight", "post_mlp.weight"]
    assert network.embedding == network.layout.blocks["tokens.weight"]


def test_a_suggestion_is_made_only_when_something_is_near():
    assert nearest("shedule", ["seed", "steps"]) == "Choose from: seed, steps."
    assert "Did you mean" not in nearest("model.dropout", ["model.width", "model.heads"])
    assert nearest("model.widht", ["model.width", "model.heads"]) == "Did you mean model.width?"


def test_jobs_that_differ_only_in_a_key_of_ones_own_are_said_to_be_one(train, capsys):
    assert len(train("+seeds=0,1,2").runs) == 1
    assert capsys.readouterr().out.count("differ only in +seeds are one run") == 1


def test_the_ends_of_a_model_are_known_by_the_tasks_sizes():
    layers = {"head": nn.Linear(4, 6), "where": nn.Embedding(16, 4), "what": nn.Embedding(5, 4), "fc": nn.Linear(4, 4)}
    network = Network(nn.ModuleDict(layers), 5, vocab=5, classes=6)
    assert (network.embedding.shape, network.unembedding.shape) == ((5, 4), (6, 4))
    assert list(network.hidden_matrices) == ["fc.weight"]
