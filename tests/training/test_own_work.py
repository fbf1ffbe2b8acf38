"""Tasks, losses, schedules, groups and optimisers, each against a stock PyTorch loop in float64."""

import itertools
import math

import numpy as np
import pytest
import pytorch_optimizer
import schedulefree
import torch
import torch.nn.functional as F
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, MultiStepLR

import grokking
from grokking import randomness, report
from grokking.errors import UserError
from grokking.multirun.planning.plan import plan
from grokking.multirun.plugins import user_configs
from grokking.multirun.plugins.compose import compose
from grokking.tasks.build import with_data
from grokking.training.trainee import Trainee
from helpers import CHEAP_DEFECT, PARTS, config, folder, merged, weights

NET = ["model._target_=own_work.Net", "precision=fp64", "lr=1e-2", "clip=null", "p=DEFAULT", "batch_size=16"]
BLOBS, CURVE, SUMS = ([f"task._target_=own_work.{name}", *NET] for name in ("blobs", "curve", "running_sums"))
SMALL = ["precision=fp64", "lr=1e-2", "clip=null", "p=DEFAULT", "model=mlp", "steps=10", "batch_size=8"]
SPARSE = "+intervention.sparse._target_=own_work.Sparse"
both_steps = pytest.mark.parametrize("fuse", ["fuse=true", "fuse=false"])


@pytest.fixture(autouse=True)
def parts(monkeypatch):
    monkeypatch.syspath_prepend(PARTS[1])


def adamw(model):
    return torch.optim.AdamW(model.parameters(), 1e-2, (0.9, 0.98), weight_decay=1)


def stock(results, loss=F.cross_entropy, optimizer=adamw, scheduler=None, penalty=None, run=None, parent=None):
    """Train the run's initial model on its batches in an ordinary loop, and require the same weights."""
    run = run or results.runs.run[0]
    settings = grokking.config.Config(**results.folders[run].summary()["config"])
    start, own = Trainee(*with_data(settings)), results.data(run)["train"]
    inherited = [parent.data(parent.runs.run[0])["train"]] * parent.runs.steps[0] if parent else []
    model = start.network.model.train()
    optimizer = optimizer(model)
    scheduler = scheduler and scheduler(optimizer)
    getattr(optimizer, "train", lambda: None)()
    for t in range(settings.steps):
        x, y = inherited[t] if t < len(inherited) else own
        batch = randomness.indices(
            start.state["stream"], torch.tensor(t + 1), settings.batch_size, torch.tensor(len(y))
        )
        torch.manual_seed(randomness.key(settings.seed, "step", t))
        optimizer.zero_grad()
        (loss(model(x[batch]), y[batch]) + (penalty(model, x[batch], y[batch], t) if penalty else 0)).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
    getattr(optimizer, "eval", lambda: None)()
    trained = results.model(run, trust=settings.model["_target_"])
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), atol=1e-8, rtol=0)
    return model.eval().requires_grad_(False)


def splits(results):
    """Each split's name, inputs and targets."""
    for name, parts in results.data(results.runs.run[0]).items():
        yield name, *parts


def focal(outputs, targets):
    right = outputs.softmax(1).gather(1, targets[:, None])
    return -((1 - right) ** 3 * right.log()).mean()


LOSSES = {
    "loss=plain": F.cross_entropy,
    "loss=mse": lambda outputs, targets: F.mse_loss(outputs, F.one_hot(targets, 3).double()),
    "loss=hinge": F.multi_margin_loss,
    "label_smoothing=0.2": lambda outputs, targets: F.cross_entropy(outputs, targets, label_smoothing=0.2),
    "loss._target_=own_work.focal loss.gamma=3": focal,
    "loss._target_=torch.nn.CrossEntropyLoss": F.cross_entropy,
}


@both_steps
@pytest.mark.parametrize("chosen", LOSSES)
def test_a_loss_is_trained_recorded_and_probed(train, chosen, fuse):
    results = train(*BLOBS, *chosen.split(), fuse)
    model, last = stock(results, LOSSES[chosen]), results.metrics.iloc[-1]
    assert [name for name, *_ in splits(results)] == ["train", "test", "far"]
    for name, x, y in splits(results):
        assert last[f"{name}_loss"] == pytest.approx(float(LOSSES[chosen](model(x), y)), rel=1e-6)
        assert last[f"{name}_acc"] == pytest.approx(float((model(x).argmax(1) == y).double().mean()))
        assert last[f"{name}_top2"] == pytest.approx(float((model(x).argmin(1) != y).double().mean()))


@pytest.mark.parametrize("chosen", ["loss=mse", "loss._target_=own_work.focal loss.gamma=3"])
def test_probes_differentiate_the_runs_own_loss(train, chosen):
    results = train(*BLOBS, *chosen.split(), "probe=sharpness", "steps=10")
    model, (_, x, y) = stock(results, LOSSES[chosen]), next(splits(results))
    names, values = zip(*model.named_parameters(), strict=True)

    def loss(flat):
        parts = flat.split([value.numel() for value in values])
        named = {name: part.view_as(value) for name, part, value in zip(names, parts, values, strict=True)}
        return LOSSES[chosen](torch.func.functional_call(model, named, x), y)

    hessian = torch.autograd.functional.hessian(loss, torch.cat([value.flatten() for value in values]))
    assert results.metrics.sharpness.iloc[-1] == pytest.approx(float(torch.linalg.eigvalsh(hessian)[-1]), rel=1e-2)


@both_steps
@pytest.mark.parametrize("outputs", [1, 2])
def test_regression(train, outputs, fuse):
    results = train(*CURVE, f"task.outputs={outputs}", "tolerance=0.4", fuse)
    model, last = stock(results, F.mse_loss), results.metrics.iloc[-1]
    for name, x, y in splits(results):
        error = (model(x) - y).abs()
        assert last[f"{name}_loss"] == pytest.approx(float(error.square().mean()))
        assert last[f"{name}_mae"] == pytest.approx(float(error.mean()), rel=1e-5)
        assert 0 < last[f"{name}_acc"] == pytest.approx(float((error.amax(1) <= 0.4).double().mean()))


def test_regression_without_a_tolerance_has_no_accuracy_or_event(train, capsys, tmp_path):
    results = train(*CURVE, "thresholds.t95=0.01", "thresholds.t90=0.01")
    assert report.main([str(tmp_path / "runs")]) == 0
    assert "test_loss" in (tmp_path / "runs/report/curves-1.csv").read_text()
    assert results.metrics[["train_acc", "test_acc"]].isna().all(axis=None)
    assert results.runs[["t_mem", "t90", "t95", "t_stop"]].isna().all(axis=None)
    said = capsys.readouterr().out
    assert results.runs.status.item() == "finished" and "finished" not in said.rpartition("setting")[2]
    assert results.runs.steps[0] == 20 and "grokked" not in said and f"{results.metrics.test_loss.iloc[-1]:.3g}" in said


@both_steps
def test_sequences(train, fuse):
    def loss(outputs, targets):
        return F.cross_entropy(outputs.flatten(0, 1), targets.flatten())

    results = train(*SUMS, fuse)
    model, last = stock(results, loss), results.metrics.iloc[-1]
    for name, x, y in splits(results):
        right = ((model(x).argmax(2) == y) | (y == -100)).all(1)
        assert last[f"{name}_loss"] == pytest.approx(float(loss(model(x), y)))
        assert 0 < last[f"{name}_acc"] == pytest.approx(float(right.double().mean()))


def test_thresholds_decide_the_events(train):
    results = train(*BLOBS, "thresholds.t_mem=0.7", "thresholds.t90=0.5", "thresholds.t95=0.6", "eval_every=2")
    records, run = results.metrics, results.runs.iloc[0]
    assert run.t_mem == records.query("train_acc >= 0.7").step.min() > 0
    assert run.t90 == records.query("test_acc >= 0.5").step.min()
    assert run.t95 == records.query("test_acc >= 0.6").step.min()


SCHEDULERS = {
    "cosine": lambda optimizer, steps: CosineAnnealingLR(optimizer, steps, eta_min=1e-3),
    "linear": lambda optimizer, steps: LinearLR(optimizer, 1, 0.1, steps),
    "step": lambda optimizer, steps: MultiStepLR(optimizer, [steps], 0.1),
}


@both_steps
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_swept_schedule(train, name, fuse):
    lengths = "20,40" if name == "cosine" else "5,12"
    command = [*BLOBS, f"schedule={name}", f"schedule.{name}.steps={lengths}", f"schedule.{name}.final=1e-3", fuse]
    train(*command, "steps=13")
    results = train(*command)
    for run, steps in results.runs[["run", f"schedule.{name}.steps"]].itertuples(index=False):
        stock(results, scheduler=lambda optimizer, steps=int(steps): SCHEDULERS[name](optimizer, steps), run=run)


def test_a_control_goes_without_the_schedule_of_what_it_lacks(train):
    runs = train("intervention=none,grokfast", "schedule=linear", "schedule.linear.of=grokfast.gain").runs
    assert sorted(zip(runs.intervention, runs.schedule, strict=True)) == [("grokfast", "linear"), ("none", "none")]


def test_the_restricted_loss_is_the_runs_own(train):
    every = ["probe=progress", "probe.progress.frequencies=[1,2,3,4,5,6]", "steps=0", "model=mlp"]
    record = train(*every, "loss=mse").metrics.iloc[0]
    assert record.restricted_loss < record.train_loss < 1  # Cross-entropy would be near log 13.


def test_swept_schedules_and_groups_share_one_step():
    swept = ["schedule=cosine", "schedule.cosine.steps=10,20", "schedule.cosine.final=0,1e-4"]
    jobs = plan(compose([*swept, 'groups=[{match:"*bias",wd_scale:0}],[{match:"head*",lr_scale:2}]']).configs)
    assert len(jobs) == 8 and {(job.group, job.unfused) for job in jobs} == {(jobs[0].group, None)}


@both_steps
def test_a_scheduled_decay_and_a_scheduled_penalty_that_sees_activations(train, fuse):
    class Decay:
        def __init__(self, optimizer):
            self.group, self.t = optimizer.param_groups[0], 0

        def step(self):
            self.t += 1
            self.group["weight_decay"] = (1 + math.cos(math.pi * min(self.t / 15, 1))) / 2

    def penalty(model, x, y, t):
        return (0.1 + 0.9 * min(t / 10, 1)) * (model.act(model.first(x)).abs().mean(1) * (y > 0)).mean()

    decay = ["schedule=[cosine,linear]", "schedule.cosine.of=wd", "schedule.cosine.steps=15"]
    ramp = ["schedule.linear.of=sparse.lam", "schedule.linear.steps=10", "schedule.linear.final=1"]
    results = train(*BLOBS, SPARSE, *decay, *ramp, fuse)
    stock(results, scheduler=Decay, penalty=penalty)
    assert results.metrics.scheduled_wd.tolist() == pytest.approx([1, 0.25, 0])


@both_steps
def test_a_scheduled_beta(train, fuse):
    class Ramp:
        def __init__(self, optimizer):
            self.group, self.t = optimizer.param_groups[0], 0

        def step(self):
            self.t += 1
            self.group["betas"] = 0.9, 0.98 - 0.48 * min(self.t / 16, 1)

    ramp = [f"schedule.linear.{option}" for option in ("of=optimizer.beta2", "steps=16", "final=0.5")]
    results = train(*BLOBS, "schedule=linear", *ramp, fuse)
    stock(results, scheduler=Ramp)
    assert results.metrics.scheduled_optimizer_beta2.tolist() == pytest.approx([0.98, 0.68, 0.5])


@pytest.mark.parametrize("name", user_configs.choices("optimizer"))
def test_every_real_option_of_an_optimiser_can_follow_a_schedule(name):
    settings = config(f"optimizer={name}", "p=7", "model.width=8", "model.hidden=8", "schedule=step")
    for option in settings.optimizer.keys() - {"_target_"}:
        jump = settings.schedule["step"] | {"of": f"optimizer.{option}", "final": 0.25}
        run = Trainee(settings.replace(schedule={"step": jump}))
        run.check_schedules()
        run.start()
        built = Trainee(settings.replace(optimizer=settings.optimizer | {option: 0.25}, schedule={}))
        built.start()
        run.state["done"] += jump["steps"]
        for key in (key for key in built.state if key.startswith("optimizer/")):
            torch.testing.assert_close(run.now[key], built.state[key])


RISING_DECAY = ["schedule=linear", "schedule.linear.of=wd", "schedule.linear.final=1"]
NO_DECAY_OF_BIASES = 'groups=[{match:"*bias",wd_scale:0}]'


@pytest.mark.parametrize(
    ("sweep", "runs"),
    [
        (["wd=0,1", NO_DECAY_OF_BIASES], 2),
        (["wd=0", NO_DECAY_OF_BIASES, *RISING_DECAY], 1),
        (["wd=0,1", "schedule=linear", "schedule.linear.of=wd"], 2),
        (["schedule=[cosine,linear]", "schedule.linear.final=1e-3"], 1),
        (["split=a<b", "data_seed=0,1", "train_size=null,5"], 3),
        (["split=a<b", "data_seed=0,1", "op=random_labels"], 2),
    ],
)
def test_an_option_needs_an_effect_on_only_one_job_of_a_sweep(sweep, runs):
    assert len(plan(compose(merged(*sweep)).configs)) == runs


GROUPS = 'groups=[{match:"*bias",wd_scale:0},{match:"head.weight",lr_scale:3,wd_scale:0.5}]'


def grouped(model):
    biases = [weight for name, weight in model.named_parameters() if name.endswith("bias")]
    head = {"params": [model.head.weight], "lr": 3e-2, "weight_decay": 0.5}
    return [{"params": biases, "weight_decay": 0}, head, {"params": [model.first[1].weight]}]


@both_steps
def test_groups(train, fuse):
    results = train(*BLOBS, GROUPS, fuse)
    stock(results, optimizer=lambda model: torch.optim.AdamW(grouped(model), 1e-2, (0.9, 0.98), weight_decay=1))


@pytest.mark.parametrize("name", ["update_noise", "decay_to_init"])
def test_a_groups_rate_is_the_rate_of_what_scales_with_it(train, name):
    scaled = train(*BLOBS, f"intervention={name}", 'groups=[{match:"*",lr_scale:2}]', out="scaled")
    torch.testing.assert_close(weights(scaled), weights(train(*BLOBS, f"intervention={name}", "lr=2e-2")))


def test_groups_and_a_schedule_reach_an_optimiser_of_pytorchs(train):
    schedule = ["schedule=cosine", "schedule.cosine.steps=20"]
    train(*BLOBS, GROUPS, "optimizer._target_=torch.optim.NAdam", *schedule, "steps=7")
    stock(
        train(*BLOBS, GROUPS, "optimizer._target_=torch.optim.NAdam", *schedule),
        optimizer=lambda model: torch.optim.NAdam(grouped(model), 1e-2, weight_decay=1),
        scheduler=lambda optimizer: CosineAnnealingLR(optimizer, 20),
    )


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        ("torch.optim.Adagrad", torch.optim.Adagrad),
        ("pytorch_optimizer.SOAP", pytorch_optimizer.SOAP),
        ("pytorch_optimizer.AdaBelief", pytorch_optimizer.AdaBelief),
        ("schedulefree.AdamWScheduleFree", schedulefree.AdamWScheduleFree),
    ],
)
def test_a_librarys_optimiser_trains_and_resumes(train, target, kind):
    train(*BLOBS, f"optimizer._target_={target}", "steps=13")
    results = train(*BLOBS, f"optimizer._target_={target}")
    model = stock(results, optimizer=lambda model: kind(model.parameters(), lr=1e-2, weight_decay=1))
    _, x, y = next(splits(results))
    assert results.metrics.train_loss.iloc[-1] == pytest.approx(float(F.cross_entropy(model(x), y)))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ([*BLOBS, "loss._target_=own_work.summed"], "not a mean over the examples"),
        ([*CURVE, "task.outputs=1", "loss._target_=own_work.squeezed"], "Does it broadcast"),
        (
            ["optimizer._target_=torch.optim.LBFGS", "wd=0", *RISING_DECAY],
            "no real number",
        ),
        ([*BLOBS, "loss._target_=own_work.detached"], "Is it detached"),
        ([*BLOBS, "loss=mse", "label_smoothing=0.1"], "only on cross-entropy"),
        ([*BLOBS, "tolerance=0.1"], "tolerance has no effect"),
        ([*CURVE, "loss=hinge"], "needs classes"),
        ([*CURVE, "train_frac=0.3"], "train_frac has no effect"),
        ([*CURVE, "data_seed=3"], "data_seed has no effect"),
        ([*BLOBS, "probe=fourier"], "needs embeddings of residues"),
        ([*BLOBS, "intervention=fourier"], "no table of embeddings"),
        (['groups=[{match:"*bais",wd_scale:0}]'], "bais"),
        (["schedule=cosine", "schedule.cosine.of=lam"], "no real number"),
        (["schedule=step", "schedule.step.steps=20"], "would never act"),
        (["schedule=linear", "schedule.linear.final=-1"], "negative"),
        (["schedule=linear", "schedule.linear.of=optimizer.beta1", "schedule.linear.final=1"], "less than 1"),
        (["schedule=cosine", "schedule.cosine.final=1e-3"], "lr starts at that value"),
        (["schedule=cosine", "schedule.cosine.of=wd", "wd=0"], "wd starts at that value"),
        (["schedule=linear", "schedule.linear.of=lam", "intervention=svd", "lam=0"], "lam starts at that value"),
        ([NO_DECAY_OF_BIASES, "wd=0"], "wd_scale has no effect with wd=0"),
        (["split=a<b", "data_seed=1"], "data_seed has no effect"),
        (["task=arrays", "p=DEFAULT"], "Add task.path=FILE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_meaning_is_refused_before_training(train, tmp_path, overrides, cause):
    with pytest.raises(UserError, match=cause):
        train(*overrides)
    assert not list(tmp_path.glob("runs/*/summary.json"))


@pytest.mark.parametrize("task", [BLOBS, CURVE, SUMS], ids=["features", "regression", "sequences"])
def test_a_default_probe_without_meaning_is_left_out(train, capsys, task):
    results = train(*task, "probe=DEFAULT", *CHEAP_DEFECT, "steps=10")
    assert results.metrics.defect.notna().all()
    assert capsys.readouterr().out.count("fourier") == 1


SOON = {"project": ["start=2", "basis=random_blocks"], "kick": ["start=2", "every=2", "samples=1", "orthogonal=false"]}
SOON |= {
    "online_dim": ["period=1"],
    "freeze": ["parameters=head*"],
    "row_clip": ["norm=0.1"],
    "grokfast_ma": ["length=2"],
}
SOON |= {name: ["samples=1"] for name in ("defect", "defect_limit", "defect_literal")} | {"svd": ["rank=1"]}
NEED_OPERANDS = {"fourier", "dual", "progress", "sites", "discover", "frequency_ordered", "relevant_first", "small_p"}
NEED_OPERANDS |= {"ipr", "pizza", "irreps"}
NEED_OTHERS = {"subnetwork", "kernel"}  # None of these tasks has an mlp with classes, or one real target.
NEED_EMBEDDINGS = {"rank", "online_dim", "spectral", "svd"}


@pytest.mark.parametrize(
    ("task", "meaningless"),
    [
        (BLOBS, NEED_EMBEDDINGS),
        (CURVE, {*NEED_EMBEDDINGS, "collapse", "separation", "stablemax"}),
        (SUMS, {"egd", "entropy", "separation"}),
    ],
    ids=["features", "regression", "sequences"],
)
def test_every_piece_works_on_any_task_or_is_refused(train, capsys, task, meaningless):
    short = [*task, "steps=4", "eval_every=2", "thresholds.t95=0.01"]

    def those_with_meaning(group):
        for name in user_configs.choices(group):
            options = [f"{group}.{name}.{option}" for option in SOON.get(name, [])]
            if name in meaningless | NEED_OPERANDS | NEED_OTHERS:
                with pytest.raises(UserError, match=r"needs|has no|penalises nothing"):
                    train(*short, f"{group}={name}", *options)
            else:
                yield name, options

    assert list(dict(those_with_meaning("curriculum"))) == ["more_data"]
    probes, interventions = (dict(those_with_meaning(group)) for group in ("probe", "intervention"))
    chosen = [f"probe=[{','.join(probes)}]", "analysis=[pca,commutators,manifold]"]
    measured = train(*short, *chosen, *itertools.chain(*probes.values()), out="probes")
    assert measured.metrics[["defect", "defect_limit", "sharpness", "llc"]].notna().any().all()
    assert capsys.readouterr().out.count("No manifold analysis") == 1
    treated = train(*short, f"intervention={','.join(interventions)}", *itertools.chain(*interventions.values()))
    assert set(treated.runs.status) == {"finished" if task is CURVE else "stalled"}
    changed = treated.runs.query("intervention != 'backoff'").run  # It acts only on unstable training.
    assert not any(torch.equal(weights(treated, f"run == {run!r}"), weights(measured)) for run in changed)


def test_the_data_of_a_run_is_read_without_the_users_code(train, monkeypatch, tmp_path):
    import own_work

    results = train(*BLOBS, "seed=0,1", "steps=0")
    expected = own_work.blobs(1)
    monkeypatch.delattr(own_work, "blobs")
    data = grokking.load(tmp_path / "runs").data(results.runs.query("seed == 1").run.item())
    torch.testing.assert_close(data, {name: expected[name] for name in ("train", "test", "far")}, check_dtype=False)


def test_a_branch_from_the_last_checkpoint_with_fewer_examples(train, capsys):
    parent = train("train_size=100", "lr=1e-2", out="parent")
    last = folder(parent).path / "checkpoint.safetensors"
    trained = {tuple(pair) for pair in parent.data(parent.runs.run[0])["train"][0].tolist()}
    same = train("train_size=100", "lr=1e-2", f"branch={last}", "steps=30", out="same")
    unbroken = train("train_size=100", "lr=1e-2", "steps=30", out="unbroken")
    assert torch.equal(weights(same), weights(unbroken))

    for late in ["warmup=10"], ["schedule=step", "schedule.step.steps=10"]:
        with pytest.raises(UserError, match="is over by step 20"):
            train("train_size=100", f"branch={last}", "steps=30", *late)

    child = train("train_size=30", f"branch={last}", "steps=30", out="child")
    assert "70 examples that its parent trained on" in capsys.readouterr().out
    assert child.metrics.step.tolist() == [20, 30]
    grandchild = train("split=a<b", f"branch={folder(child).path / last.name}", "steps=40", out="grandchild")
    for results, size in (child, 30), (grandchild, 78):
        data, model = results.data(run := results.runs.run[0]), results.model(run)
        x, y = data["test"]
        assert len(data["train"][1]) == size and not trained & {tuple(pair) for pair in x.tolist()}
        assert results.metrics.test_loss.iloc[-1] == pytest.approx(F.cross_entropy(model(x), y).item(), rel=1e-5)


@both_steps
def test_ungrokking_is_a_stock_loop_whose_training_set_shrinks(train, fuse):
    stock(parent := train(*SMALL, "p=7", "train_size=30", fuse, out="parent"))
    last = folder(parent).path / "checkpoint.safetensors"
    stock(train(*SMALL, "p=7", "train_size=12", fuse, f"branch={last}", "steps=20"), parent=parent)


@pytest.mark.parametrize(
    ("op", "answer"), [("a+b*c", lambda a, b, c: a + b * c), ("a*b-c*d", lambda a, b, c, d: a * b - c * d)]
)
def test_more_operands(train, op, answer):
    stock(results := train(*SMALL, f"op={op}", "p=5"))
    for _, x, y in splits(results):
        assert torch.equal(y, answer(*x.T) % 5)


def flat_cross_entropy(outputs, targets):
    return F.cross_entropy(outputs.flatten(0, -2), targets.flatten())


ON_FEATURES = "task._target_=own_work.blobs model=mlp model.width=DEFAULT p=DEFAULT"
SMALL_COMPOSITION = "task.entities=8 task.relations=6 task.degree=4 task.ratio=1 task.test_size=10"


@pytest.mark.parametrize(
    "chosen",
    [
        "task=dyck task.length=10 task.examples=60 task.deeper=10 p=DEFAULT",
        f"task=composition {SMALL_COMPOSITION} model=power p=DEFAULT",
        "model=transformer model.norm=rms model.activation=silu",
        "model=mlp model.one_hot=true model.width=DEFAULT model.activation=square model.output_scale=0.1",
        f"{ON_FEATURES} model.norm=batch",
        f"{ON_FEATURES} model.centred=true",
        f"{ON_FEATURES} model.dropout=0.3",
    ],
)
def test_built_in_tasks_and_models(train, chosen):
    command = ["precision=fp64", "lr=1e-2", "clip=null", "seed=0,1", *chosen.split()]
    train(*command, "steps=7")
    results = train(*command)
    for run in results.runs.run:
        model = stock(results, flat_cross_entropy, run=run)
        x, y = results.data(run)["test"]
        loss = flat_cross_entropy(model(x), y)
        assert results.metrics.query("run == @run").test_loss.iloc[-1] == pytest.approx(float(loss))


@both_steps
def test_a_centred_model_keeps_its_own_first_weights_through_a_branch(train, fuse):
    command = [*ON_FEATURES.split(), "model.centred=true", "data_seed=0", fuse]
    parent = train(*command, "seed=0", out="parent")
    last = folder(parent).path / "checkpoint.safetensors"
    child = train(*command, "seed=1", f"branch={last}", "steps=30", out="child")
    before, after = (results.model(results.runs.run[0]) for results in (parent, child))
    torch.testing.assert_close(after.initial.state_dict(), before.initial.state_dict(), atol=0, rtol=0)
    x, y = child.data(child.runs.run[0])["test"]
    assert child.metrics.test_loss.iloc[-1] == pytest.approx(F.cross_entropy(after(x), y).item(), rel=1e-5)


@both_steps
@pytest.mark.parametrize("model", ["encoder", "transformer", "power", "benchmark"])
def test_dropout_acts_in_training_and_not_in_records(train, model, fuse):
    results = train("precision=fp64", "lr=1e-2", "clip=null", "steps=4", f"model={model}", "model.dropout=0.3", fuse)
    trained, (_, x, y) = stock(results), next(splits(results))
    assert results.metrics.train_loss.iloc[-1] == pytest.approx(float(F.cross_entropy(trained(x), y)))
    assert not torch.allclose(trained(x), trained.train()(x), atol=1e-3)


def product(first, second):
    """Of two permutations, with the left one applied first."""
    return tuple(second[i] for i in first)


ROTATIONS, REFLECTIONS = ([tuple((k + sign * x) % 5 for x in range(5)) for k in range(5)] for sign in (1, -1))
EVEN = [g for g in itertools.permutations(range(4)) if np.linalg.det(np.eye(4)[list(g)]) > 0]


@pytest.mark.parametrize(("op", "elements"), [("c5", ROTATIONS), ("d5", ROTATIONS + REFLECTIONS), ("a4", EVEN)])
def test_a_group_by_its_name_and_as_a_cayley_table(train, tmp_path, op, elements):
    cayley = torch.tensor([[elements.index(product(a, b)) for b in elements] for a in elements])
    lines = [["*", *range(len(cayley))], *([a, *row] for a, row in enumerate(cayley.tolist()))]
    (tmp_path / "cayley.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    for out, source in ("name", f"op={op}"), ("table", f"table={tmp_path / 'cayley.csv'}"):
        stock(results := train(*SMALL, source, out=out))
        x, y = (torch.cat(parts) for parts in list(zip(*splits(results), strict=True))[1:])
        assert len(x.unique(dim=0)) == len(x) == cayley.numel() and torch.equal(y, cayley[x[:, 0], x[:, 1]])


@pytest.mark.parametrize("given_by", ["formula", "column"])
def test_a_structured_split(train, tmp_path, given_by):
    pairs = list(itertools.product(range(7), repeat=2))
    lines = [f"{a},{b},{(a + b) % 7},{'train' if a < b else 'test'}" for a, b in pairs]
    (tmp_path / "sums.csv").write_text("\n".join(["a,b,answer,split", *lines]))
    results = train(*SMALL, *(["p=7", "split=a<b"] if given_by == "formula" else [f"table={tmp_path / 'sums.csv'}"]))
    model = stock(results)
    for name, x, y in splits(results):
        assert sorted(map(tuple, x.tolist())) == [(a, b) for a, b in pairs if (a < b) == (name == "train")]
        assert torch.equal(y, x.sum(1) % 7)
        assert results.metrics[f"{name}_loss"].iloc[-1] == pytest.approx(float(F.cross_entropy(model(x), y)))


@both_steps
@pytest.mark.parametrize("file", ["images.npz", "features.csv"])
def test_arrays(train, tmp_path, file, fuse):
    images = np.random.default_rng(0).integers(256, size=(60, 2, 3), dtype=np.uint8)
    x, y = images.reshape(60, 6) / 255, images.sum(1).argmax(1)
    np.savez(tmp_path / "images.npz", x_train=images[:40], y_train=y[:40], x_test=images[40:], y_test=y[40:])
    lines = [",".join(map(str, [*x[i], y[i], "train" if i < 40 else "test"])) for i in range(60)]
    (tmp_path / "features.csv").write_text("\n".join(["u,v,w,q,r,s,label,split", *lines]))
    results = train(*SMALL, "model.width=DEFAULT", "task=arrays", f"task.path={tmp_path / file}", fuse)
    model = stock(results)
    for (name, inputs, targets), part in zip(splits(results), (slice(40), slice(40, None)), strict=True):
        assert np.allclose(inputs.flatten(1), x[part], atol=1e-7) and targets.tolist() == y[part].tolist()
        loss = F.cross_entropy(model(inputs), targets)
        assert results.metrics[f"{name}_loss"].iloc[-1] == pytest.approx(float(loss))
