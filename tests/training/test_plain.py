"""The plain step: the fused step's oracle, and the way for all that cannot be fused."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

from grokking import randomness
from grokking.errors import UserError
from grokking.multirun.plugins import user_configs
from grokking.training import modules
from grokking.training.batches import BatchLoss
from grokking.training.plain import Draws
from helpers import CHEAP_DEFECT, PARTS, folder, merged, started, weights

SOON = {"project": ["start=2", "basis=random_blocks"], "kick": ["start=3", "every=4", "samples=1", "orthogonal=false"]}
SOON |= {"online_dim": ["period=2"], "grokfast_ma": ["length=3"], "egd": ["floor=1e-3"]}
SCHEDULER_AND_BAR = {"a": "GradientAccumulationScheduler", "b": "TQDMProgressBar"}
PIECES = [
    *(
        [f"intervention={n}", "model.layers=1", *(f"intervention.{n}.{o}" for o in SOON.get(n, []))]
        for n in user_configs.choices("intervention")
        if n != "orthograd"
    ),
    ["intervention=orthograd", "setup=fourier"],  # In the encoder it amplifies the rounding of the keys' bias.
    *([f"optimizer={name}", "setup=fourier"] for name in ("adam", "sgd", "lion", "muon")),
    ["curriculum=frequency_ordered", "curriculum.frequency_ordered.steps=8"],
    ["setup=benchmark"],
    ["setup=power"],
    ["op=mul", "batch_size=null", "clip=0.1"],
]


@pytest.mark.parametrize("overrides", PIECES, ids=lambda overrides: overrides[0])
def test_both_steps_give_the_same_run_in_float64(train, overrides):
    shared = ["precision=fp64", "lr=1e-2", "steps=12", "eval_every=4", "probe=[trajectory,fourier]", *overrides]
    fused, plain = (train(*shared, f"fuse={fuse}", out=fuse) for fuse in ("true", "false"))
    assert [folder(each).summary()["arithmetic"]["fused"] for each in (fused, plain)] == [True, False]
    torch.testing.assert_close(weights(plain), weights(fused), atol=1e-7, rtol=0)
    pd.testing.assert_frame_equal(plain.metrics, fused.metrics, rtol=1e-6)


@pytest.mark.parametrize("sampling", ["batch_size=5000", "sampling=epochs", "batch_size=null"])
def test_both_steps_draw_the_same_batches_from_any_step_on(sampling):
    run = started(*merged("op=mul", sampling))
    draws, fused = Draws(run), BatchLoss(run)
    for batch in (*range(7, 20), 2):
        index, weights = fused.draw(run.state, torch.tensor(batch))
        assert torch.equal(draws[batch], index[weights > 0])


def stock(overrides, optimizer, steps=20, each_epoch=None, batches=1):
    """An ordinary loop on the same batches. Returns the model and each step's loss and update."""
    run = started(*merged(*overrides))
    model, task, log = run.network.model.train(), run.task, []
    optimizer = optimizer(model.parameters())
    for t in range(steps):
        before, total = torch.cat([w.flatten() for w in modules.trainable(model).values()]), 0
        optimizer.zero_grad()
        for n in range(t * batches, (t + 1) * batches):
            randomness.seed_all(randomness.key(run.seed, "step", n))
            index = randomness.indices(run.state["stream"], torch.tensor(n + 1), 32, run.state["train_size"])
            (loss := F.cross_entropy(model(task.tokens[index]), task.labels[index]) / batches).backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        log.append(
            (total, float((torch.cat([w.flatten() for w in modules.trainable(model).values()]) - before).norm()))
        )
        if each_epoch and t % 10 == 9:
            each_epoch(model, t // 10 + 1)
    return model, log


def adamw(parameters):
    return torch.optim.AdamW(parameters, 1e-2, (0.9, 0.98), weight_decay=1)


def awkward(kind):
    return ["model._target_=faulty.Awkward", f"model.kind={kind}", "lr=1e-2"]


def assert_is(model, results, **tolerance):
    trained = results.model(results.runs.run[0], trust="faulty.Awkward")
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), **tolerance or {"atol": 2e-5, "rtol": 0})


@pytest.fixture(autouse=True)
def parts(monkeypatch):
    monkeypatch.syspath_prepend(PARTS[1])


@pytest.mark.parametrize(
    ("kind", "why"),
    [
        ("batch_norm", "changes its buffer norm.running_mean"),
        ("complex", "complex weights"),
        ("autograd", "custom autograd function"),
        ("hook", "as hooks, references"),
        ("counter", "changes its attributes"),
        ("hidden_state", "changes its attributes"),
        ("generators", "changes its attributes"),
        ("numpy_noise", "draws from NumPy"),
    ],
)
def test_what_cannot_be_fused_trains_as_in_a_stock_loop_and_resumes_exactly(train, capsys, kind, why):
    command = [*awkward(kind), "probe=[trajectory,defect,sharpness,fourier]", *CHEAP_DEFECT]
    results = train(*command)
    assert capsys.readouterr().out.count(why) == 1
    assert_is(stock(awkward(kind), adamw)[0], results)
    assert results.metrics[["defect", "sharpness"]].notna().all(axis=None)
    run = results.runs.run[0]
    torch.testing.assert_close(*(results.model(run, step, trust="faulty.Awkward").state_dict() for step in (20, None)))
    train(*command, "steps=7", out="resumed")
    resumed = train(*command, out="resumed")
    assert torch.equal(weights(resumed), weights(results)) and resumed.metrics.equals(results.metrics)
    with pytest.raises(UserError, match=why):
        train(*command, "fuse=true")


@pytest.mark.parametrize("kind", ["tensor", "closure", "numpy", "dropout"])
def test_a_fused_model_is_fixed_by_its_own_seed(train, capsys, kind):
    company = train(*awkward(kind), "seed=0,1", out="company")
    np.random.seed(7)
    alone = train(*awkward(kind), "seed=1")
    assert torch.equal(weights(company, "seed == 1"), weights(alone))
    assert_is(stock([*awkward(kind), "seed=1"], adamw)[0], alone)
    assert "Not fused" not in capsys.readouterr().out


def test_a_model_that_its_seed_does_not_fix_is_refused(train):
    with pytest.raises(UserError, match="built twice with one seed"):
        train(*awkward("unseeded"))


def test_a_model_that_casts_to_float32_has_the_defect_of_one_that_does_not(train):
    probes = ["probe=[defect,defect_limit]", *CHEAP_DEFECT, "probe.defect.eta=1e-7", "probe.defect_limit.samples=1"]
    cast, plain = (train(*awkward(kind), *probes, out=kind).metrics for kind in ("cast", "plain"))
    pd.testing.assert_frame_equal(cast[["defect", "defect_limit"]], plain[["defect", "defect_limit"]])


@pytest.mark.parametrize("fuse", ["fuse=true", "fuse=false"])
def test_python_state_between_steps_resumes_and_branches(train, fuse):
    command = ["+intervention.mean._target_=faulty.Averager", fuse]
    last = folder(train(*command, "steps=13", out="resumed")).path / "checkpoint.safetensors"
    branched, unbroken = train(*command, f"branch={last}", out="branched"), weights(train(*command))
    assert torch.equal(weights(branched), unbroken) and torch.equal(weights(train(*command, out="resumed")), unbroken)


@pytest.mark.parametrize(
    ("name", "kind", "lost"), [("Averager", "helper", "helper"), ("CountsForTheStep", "x", "count")]
)
def test_state_that_would_be_lost_fails_the_job(train, capsys, name, kind, lost):
    train(f"+intervention.mean._target_=faulty.{name}", f"intervention.mean.kind={kind}", status=1)
    assert f"between changes {lost}," in capsys.readouterr().err


def test_a_nested_target_is_built(train):
    results = train("model=nested", options=PARTS)
    assert results.model(results.runs.run[0], trust="faulty.Awkward").act.negative_slope == 0.5


@pytest.mark.parametrize("fuse", ["true", "false"])
def test_records_have_the_last_update_and_the_greatest_loss(train, fuse):
    _, log = stock(awkward("plain"), adamw, steps=25)
    losses, updates = zip(*log, strict=True)
    records = train(*awkward("plain"), "steps=25", f"fuse={fuse}").metrics[1:]
    assert records.loss_spike.tolist() == pytest.approx([max(losses[t : t + 10]) for t in (0, 10, 20)], rel=1e-4)
    assert records.update_norm.tolist() == pytest.approx([updates[t] for t in (9, 19, 24)], rel=1e-3)


def test_an_optimiser_of_pytorchs_with_accumulation(train):
    command = [
        *awkward("plain"),
        "optimizer._target_=torch.optim.RMSprop",
        "optimizer.momentum=0.5",
        "trainer.accumulate_grad_batches=2",
    ]
    model, _ = stock(awkward("plain"), lambda w: torch.optim.RMSprop(w, 1e-2, momentum=0.5, weight_decay=1), batches=2)
    train(*command, "steps=13")
    assert_is(model, train(*command))


def test_a_callback_may_set_the_accumulation_or_show_a_bar(train):
    command = [f"+callbacks.{n}._target_=lightning.pytorch.callbacks.{kind}" for n, kind in SCHEDULER_AND_BAR.items()]
    command += [*awkward("plain"), "+callbacks.a.scheduling={0:2}"]
    train(*command, "steps=13")
    assert_is(stock(awkward("plain"), adamw, batches=2)[0], train(*command))


def test_a_lightning_callback_acts_logs_and_resumes(train):
    def halve(model, epochs):
        for weight in model.parameters():
            weight.data *= 1 - 0.1 / epochs

    for steps in (10, 15, 30):
        results = train(*awkward("plain"), "callbacks=halver", f"steps={steps}", options=PARTS)
    model = stock(awkward("plain"), adamw, steps=30, each_epoch=halve)[0]
    assert_is(model, results)
    assert results.metrics.global_step_seen[1:].tolist() == [10, 20, 30]
    assert len(train(*awkward("plain"), "steps=30").runs) == 2


def test_lightnings_own_callbacks_see_the_records(train, capsys):
    stop = ["+callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping", "+callbacks.stop.monitor=train_loss"]
    stop += ["+callbacks.stop.min_delta=100", "+callbacks.stop.patience=2", "steps=100", "warmup=40"]
    rate = [
        "+callbacks.rate._target_=lightning.pytorch.callbacks.LearningRateMonitor",
        "+callbacks.rate.logging_interval=step",
    ]
    results = train(*stop, *rate)
    assert results.runs[["status", "steps"]].to_numpy().tolist() == [["stalled", 30]]
    assert results.metrics["lr-RowOptimizer"][1:].tolist() == pytest.approx([9e-3 / 40, 19e-3 / 40, 29e-3 / 40])
    train(*stop, *rate)
    assert "already finished" in capsys.readouterr().out


def test_global_step_is_the_step_in_the_fused_loop(train, monkeypatch):
    from grokking.callbacks.runtime.evaluation import Evaluation

    seen, end = [], Evaluation.on_train_batch_end
    monkeypatch.setattr(
        Evaluation,
        "on_train_batch_end",
        lambda self, trainer, *rest: (seen.append(trainer.global_step), end(self, trainer, *rest)),
    )
    train("steps=15")
    train("steps=30", "trainer.enable_progress_bar=true")
    assert seen == [10, 15, 20, 30]
