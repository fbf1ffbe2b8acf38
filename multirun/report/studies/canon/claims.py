"""The canon's published numbers, each with the rule that judges ours.

A time is met within 25% where seeds hardly differ, and within a factor of two where the published one is a single
run of a set-up whose seeds differ much.
"""

import math
from typing import Any

from grokking.measures import linear
from grokking.multirun.report.studies.canon import data
from grokking.multirun.report.studies.evidence import Sample, every, listed
from grokking.multirun.report.studies.study import ANY, Study
from grokking.multirun.report.studies.verdicts import Claims, Control, Finding, control


class _Claims(Claims):
    prefix = ""


CLAIMS = _Claims()
NANDA_STEPS = {0.25: 21_848, 0.3: 7930, 0.4: 3109, 0.5: 956}
GROUP_STEPS = {"a5": (0.5, 16_596, 38_197), "d59": (0.3, 14_473, 24_105), "s5": (0.4, 93_556, 159_742)}
LINEAR_EXAMPLES = {0.1: 10_000, 0.9: 1111, 1.5: 667}
LINEAR_RATE, LINEAR_ERROR = 0.01, 1e-3
LAZY_SCALES = {0.5: 2000, 1: 500, 2: 125}  # With their rates.
UNGROKKING_SIZES = (500, 700, 900, 1200, 1600)


@CLAIMS.add("It memorises, and groks in about 40 steps", "test 10.6% at step 28, 98.7% at 40", "gromov")
def gromov_groks(study: Study) -> Finding:
    """t95 is within 25% of 40, and test accuracy is at most 25% when training accuracy reaches 95%."""
    runs = data.runs(study, "gromov")
    t95, early = Sample.steps(runs, "t95"), data.at(study, runs, "test_acc", runs.t_mem)
    ours = f"t95 {t95:.0f}; test {early:.1%} at t_mem {Sample.steps(runs, 't_mem'):.0f}"
    return Finding(ours, every([t95.between(30, 50), early.at_most(0.25)]))


@CLAIMS.add("Its neurons become periodic", "mean IPR from 0.05 to 0.8 in 100 steps (second-hand)", "gromov")
def gromov_periodic(study: Study) -> Finding:
    """The mean IPR at step 100 is at least 0.6. The control has random labels."""
    runs = data.runs(study, "gromov")
    last = data.at(study, runs, "ipr", 100)

    def at_random() -> Control:
        theirs = data.at(study, data.runs(study, "gromov", label_noise=1), "ipr", 100)
        return Control(f"random labels: {theirs:.2f}", theirs.at_least(0.6))

    return Finding(f"from {data.at(study, runs, 'ipr', 0):.2f} to {last:.2f}", last.at_least(0.6), control(at_random))


def _noisy(study: Study, wd: float) -> tuple[Sample, Sample, str]:
    runs = data.runs(study, "gromov", "ipr", label_noise=0.35, wd=wd)
    train, test = (data.at(study, runs, f"{split}_acc", 2000) for split in ("train", "test"))
    return train, test, f"training {train:.1%}, test {test:.1%}"


@CLAIMS.add("Without decay it memorises 35% of wrong labels, and still generalises", "both near 100%", "gromov_noise")
def coexistence(study: Study) -> Finding:
    """At step 2,000 both accuracies are at least 90%. This and the next three are the paper's own thresholds."""
    train, test, ours = _noisy(study, 0)
    return Finding(ours, every([train.at_least(0.9), test.at_least(0.9)]))


@CLAIMS.add("At wd 5 it memorises only some of them", "training 70 to 90%, test over 90%", "gromov_noise")
def partial_inversion(study: Study) -> Finding:
    """Training accuracy is from 70 to 90%, and test accuracy at least 90%."""
    train, test, ours = _noisy(study, 5)
    return Finding(ours, every([train.between(0.7, 0.9), test.at_least(0.9)]))


@CLAIMS.add("At wd 15 it drops them", "training near 65%, test near 100%", "gromov_noise")
def full_inversion(study: Study) -> Finding:
    """Training accuracy is at most 70%, and test accuracy at least 90%."""
    train, test, ours = _noisy(study, 15)
    return Finding(ours, every([train.at_most(0.7), test.at_least(0.9)]))


@CLAIMS.add("At wd 20 it generalises, and then forgets", "test 100%, then chance", "gromov_noise")
def forgetting(study: Study) -> Finding:
    """Test accuracy reaches 90%, and both accuracies end under it."""
    train, test, ours = _noisy(study, 20)
    best = Sample.of(study.curves(data.runs(study, "gromov", "ipr", label_noise=0.35, wd=20)), "test_acc", "max")
    ended = [train.at_most(0.9), test.at_most(0.9)]
    return Finding(f"test {best:.1%} at best; then {ours}", every([best.at_least(0.9), *ended]))


@CLAIMS.add("A subnetwork of six or eight neurons takes over", "6, 6, 6, 8 and 8", "sparse_parity")
def few_neurons(study: Study) -> Finding:
    """After 300 epochs the active subnetwork has 6 to 8 neurons. The control has random labels."""
    runs = data.runs(study, "sparse_parity")
    last = data.at(study, runs, "active_neurons", 9600)

    def at_random() -> Control:
        theirs = data.at(study, data.runs(study, "sparse_parity", label_noise=1), "active_neurons", 9600)
        return Control(f"random labels: {theirs:,.0f}", theirs.at_most(8))

    return Finding(f"{last:.0f}", last.between(6, 8), control(at_random))


@CLAIMS.add("It memorises with a dense one first", "orders of magnitude more neurons", "sparse_parity")
def dense_first(study: Study) -> Finding:
    """At t_mem the active subnetwork is at least ten times its last size, and t95 is at least twice t_mem."""
    runs = data.runs(study, "sparse_parity")
    first, last = (data.at(study, runs, "active_neurons", step) for step in (runs.t_mem, 9600))
    t_mem, t95 = (Sample.steps(runs, event) for event in ("t_mem", "t95"))
    ours = f"{first:.0f} at t_mem {t_mem:,.0f}; t95 {t95:,.0f}"
    return Finding(ours, every([(first / last).at_least(10), (t95 / t_mem).at_least(2)]))


@CLAIMS.add("The student fits early, and generalises late", "test 16% at step 1,200, 76% at 19,000", "teacher_student")
def student_groks(study: Study) -> Finding:
    """At step 1,200 training accuracy is at least 95% and test accuracy at most 40%. At 19,000 the latter is within
    20 points of 76%, as it is of only 100 examples."""
    runs = data.runs(study, "teacher_student")
    train, early = (data.at(study, runs, f"{split}_acc", 1200) for split in ("train", "test"))
    late = data.at(study, runs, "test_acc", 19_000)
    ours = f"training {train:.0%} and test {early:.0%}; then {late:.0%}"
    return Finding(ours, every([train.at_least(0.95), early.at_most(0.4), late.between(0.56, 0.96)]))


def _caused_by_the_norm(study: Study, setup: str, small: float) -> Finding:
    large, usual = (
        Sample.steps(runs, "t95") for runs in (data.runs(study, setup), data.runs(study, setup, init_scale=small))
    )
    return Finding(f"t95 {large:,.0f}, against {usual:,.0f} at scale {small:g}", (large / usual).at_least(10))


@CLAIMS.add("The initial norm causes the delay", "none at scale 0.5", "teacher_student")
def student_norm(study: Study) -> Finding:
    """t95 is at least ten times that with init_scale 0.5."""
    return _caused_by_the_norm(study, "teacher_student", 0.5)


@CLAIMS.add("The time to generalise follows the closed form", "Figure 1, at λ = 0.1 and 0.9", "linear")
def linear_times(study: Study) -> Finding:
    """At both ratios t95 is within 25% of the step that the Marchenko–Pastur law gives."""
    parts, texts = [], []
    for ratio in 0.1, 0.9:
        t95 = Sample.steps(data.runs(study, "linear", examples=LINEAR_EXAMPLES[ratio]), "t95")
        expected = linear.expected_steps(ratio, LINEAR_RATE, LINEAR_ERROR)[1]
        parts.append((t95 / expected).between(0.75, 1.25))
        texts.append(f"at λ = {ratio}: {t95:,.0f}, where the law gives {expected:,.0f}")
    return Finding("; ".join(texts), every(parts))


@CLAIMS.add(
    "At Figure 1's tolerance, the delay is near its limit −ln(1 − √λ) / 2η(1 − √λ)²", "56,400 at λ = 0.9", "linear"
)
def linear_delay(study: Study) -> Finding:
    """t95 − t_mem is within 25% of it."""
    runs = data.runs(study, "linear")
    delay = Sample.steps(runs, "t95") - Sample.steps(runs, "t_mem")
    fit, generalised = linear.expected_steps(0.9, LINEAR_RATE, LINEAR_ERROR)
    exact = Control(f"the law itself, at this tolerance: {generalised - fit:,.0f}")
    return Finding(f"{delay:,.0f}", (delay / linear.asymptotic_delay(0.9, LINEAR_RATE)).between(0.75, 1.25), exact)


@CLAIMS.add("With fewer examples than dimensions it never generalises", "test loss 1/3 at λ = 1.5", "linear")
def linear_floor(study: Study) -> Finding:
    """At step 5,000 training accuracy is at least 95%, and the test loss is within 25% of 1 − 1/λ."""
    runs = data.runs(study, "linear", examples=LINEAR_EXAMPLES[1.5])
    train, loss = (data.at(study, runs, column, 5000) for column in ("train_acc", "test_loss"))
    return Finding(f"{loss:.3f}", every([train.at_least(0.95), (loss / (1 / 3)).between(0.75, 1.25)]))


def _group_time(study: Study, op: str) -> Finding:
    share, first, last = GROUP_STEPS[op]
    t95 = Sample.steps(data.runs(study, "group", "irreps_spread", op=op, train_frac=share), "t95")
    return Finding(f"{t95:,.0f}", t95.between(0.75 * first, 1.25 * last))


@CLAIMS.add("A5 groks from half of the pairs", "t95 16,596 to 38,197", "group")
def a5_groks(study: Study) -> Finding:
    """t95 is within 25% of the range of their four seeds."""
    return _group_time(study, "a5")


@CLAIMS.add("A few representations hold the energy", "a few, which differ by seed", "group")
def few_irreps(study: Study) -> Finding:
    """At the end, those that hold 90% of the read-out's energy span at most 2/3 of the 60 dimensions, so the largest
    is not needed beside two others. The control has random labels."""
    spread = Sample.of(data.runs(study, "group"), "irreps_spread")

    def at_random() -> Control:
        theirs = Sample.of(data.runs(study, "group", label_noise=1), "irreps_spread")
        return Control(f"random labels: {theirs:.0%}", theirs.at_most(2 / 3))

    return Finding(f"{spread:.0%} of the dimensions", spread.at_most(2 / 3), control(at_random))


@CLAIMS.add("D59 groks from 30%", "t95 14,473 to 24,105", "larger_groups")
def d59_groks(study: Study) -> Finding:
    """As for A5."""
    return _group_time(study, "d59")


@CLAIMS.add("S5 groks from 40%", "t95 93,556 to 159,742", "larger_groups")
def s5_groks(study: Study) -> Finding:
    """As for A5."""
    return _group_time(study, "s5")


@CLAIMS.add("In S5, the sign and the standard representation lead", "in their main run", "larger_groups")
def s5_irreps(study: Study) -> Finding:
    """Together they hold at least half of the read-out's energy, where noise has 14%."""
    runs = data.runs(study, "group", "irreps_spread", op="s5", train_frac=0.4)
    share = Sample.of(runs, "irreps_energy_1") + Sample.of(runs, "irreps_energy_2")
    return Finding(f"{share:.0%}", share.at_least(0.5))


@CLAIMS.add(
    "It fits 1,000 digits long before it generalises", "100% near step 2,000; test 24% at 10,000", "omnigrok_mnist"
)
def mnist_groks(study: Study) -> Finding:
    """t_mem is at most 4,000, and test accuracy at step 10,000 is at most 40%."""
    runs = data.runs(study, "omnigrok_mnist")
    t_mem, early = Sample.steps(runs, "t_mem"), data.at(study, runs, "test_acc", 10_000)
    return Finding(f"t_mem {t_mem:,.0f}; test {early:.0%}", every([t_mem.at_most(4000), early.at_most(0.4)]))


@CLAIMS.add("It ends near 89%", "82% at step 38,000; 89% at 100,000", "omnigrok_mnist")
def mnist_ends(study: Study) -> Finding:
    """The last test accuracy is within five points of 89%."""
    middle, last = (data.at(study, data.runs(study, "omnigrok_mnist"), "test_acc", step) for step in (38_000, 100_000))
    return Finding(f"{middle:.0%}; {last:.1%}", last.between(0.84, 0.94))


@CLAIMS.add("The initial norm causes the delay", "none at the usual scale", "omnigrok_mnist")
def mnist_norm(study: Study) -> Finding:
    """Test accuracy takes at least ten times as long to reach 80% as with init_scale 1."""
    return _caused_by_the_norm(study, "omnigrok_mnist", 1)


def _halvings(study: Study, **conditions: Any) -> tuple[Sample, Sample]:
    runs = data.runs(study, "lazy_to_rich", **conditions)
    return data.falls(study, runs, "train_loss", 0.5, True), data.falls(study, runs, "test_loss", 0.5, True)


@CLAIMS.add("It groks without decay, while its norm rises", "Figure 1", "lazy_to_rich")
def lazy_groks(study: Study) -> Finding:
    """The test loss halves, but takes at least five times as long as the training loss, and the norm grows."""
    runs, (train, test) = data.runs(study, "lazy_to_rich"), _halvings(study)
    growth = Sample.of(runs, "weight_norm") / data.at(study, runs, "weight_norm", 0)
    ours = f"they halve at {train:,.0f} and {test:,.0f}; the norm grows {growth:.2f} times"
    return Finding(
        ours, every([(test / train).at_least(5), test.at_most(100_000), growth.at_least(1)]), our_reading=True
    )


@CLAIMS.add("The delay grows with the output scale α", "Figure 3a", "lazy_to_rich")
def lazy_scale(study: Study) -> Finding:
    """From α = 0.5 to 1 and to 2, the step at which the test loss halves grows by at least 25% each time."""
    steps = {scale: _halvings(study, output_scale=scale, lr=lr)[1] for scale, lr in LAZY_SCALES.items()}
    grows = every((steps[2 * scale] / steps[scale]).at_least(1.25) for scale in (0.5, 1))
    return Finding(listed(steps, ",.0f"), grows, our_reading=True)


@CLAIMS.add("It shrinks with the kernel's initial alignment", "Figure 3b", "lazy_to_rich")
def lazy_alignment(study: Study) -> Finding:
    """From ε = 0.02 to 0.04 the initial alignment rises, and the step at which the test loss halves falls by 20%."""
    steps = {e: _halvings(study, curvature=e)[1] for e in (0.02, 0.04)}
    aligned = {e: data.at(study, data.runs(study, "lazy_to_rich", curvature=e), "kernel_alignment", 0) for e in steps}
    parts = [(steps[0.04] / steps[0.02]).at_most(0.8), (aligned[0.04] / aligned[0.02]).at_least(1)]
    return Finding(f"{listed(steps, ',.0f')}; alignment {listed(aligned, '.5f')}", every(parts), our_reading=True)


def _algorithm(study: Study, rate: float) -> tuple[Sample, Sample, str]:
    runs = data.runs(study, "pizza", attention_rate=rate)
    symmetry, irrelevance = (data.at(study, runs, c, 20_000) for c in ("gradient_symmetricity", "distance_irrelevance"))
    return symmetry, irrelevance, f"symmetricity {symmetry:.3f}, irrelevance {irrelevance:.3f}"


@CLAIMS.add("Weak attention gives the pizza", "symmetricity 0.994, irrelevance 0.224", "pizza")
def pizza(study: Study) -> Finding:
    """At attention rate 0.05, symmetricity is at least 0.98 and irrelevance at most 0.6: the paper's own thresholds."""
    symmetry, irrelevance, ours = _algorithm(study, 0.05)
    return Finding(ours, every([symmetry.at_least(0.98), irrelevance.at_most(0.6)]))


@CLAIMS.add("Full attention gives the clock", "symmetricity 0.446, irrelevance 0.828", "pizza")
def clock(study: Study) -> Finding:
    """At 0.95, both are on the other side of those thresholds."""
    symmetry, irrelevance, ours = _algorithm(study, 0.95)
    return Finding(ours, every([symmetry.at_most(0.98), irrelevance.at_least(0.6)]))


def _nanda_time(study: Study, share: float) -> Finding:
    further: dict[str, Any] = {"having": "test_loss", "train_frac": share, "grok_acc": 0.99}
    runs = data.runs(study, "nanda", **further if share != 0.3 else {})
    step = data.falls(study, runs, "test_loss", 0.1)
    return Finding(f"{step:,.0f}", (step / NANDA_STEPS[share]).between(0.5, 2))


@CLAIMS.add("It groks from 30% of the pairs", "test loss under 0.1 at step 7,930", "nanda")
def nanda_groks(study: Study) -> Finding:
    """That step is within a factor of two."""
    return _nanda_time(study, 0.3)


@CLAIMS.add("A few frequencies do all the work", "5 key frequencies", "nanda")
def key_frequencies(study: Study) -> Finding:
    """At the end there are 3 to 7. With them alone the loss is under 0.01, and without them it is at least chance's."""
    runs = data.runs(study, "nanda", having="key_frequencies")
    keys, kept, removed = (Sample.of(runs, name) for name in ("key_frequencies", "restricted_loss", "excluded_loss"))
    ours = f"{keys:.0f}; restricted loss {kept:.1g}, excluded {removed:.1f}"
    return Finding(ours, every([keys.between(3, 7), kept.at_most(0.01), removed.at_least(math.log(113))]))


@CLAIMS.add("The circuit forms before the test loss falls", "Figure 7", "nanda")
def circuit_first(study: Study) -> Finding:
    """With the last key frequencies, the restricted loss passes under 1 at least 10% sooner than the test loss."""
    runs = data.runs(study, "nanda", having="probe_progress")
    restricted = Sample.steps(data.falling(study.rows("probe_progress", runs), runs, "restricted_loss", 1), "fell")
    test = data.falls(study, runs, "test_loss", 1)
    return Finding(f"at {restricted:,.0f}, against {test:,.0f}", (restricted / test).at_most(0.9))


def _add_share(share: float) -> None:
    def rule(study: Study) -> Finding:
        """As at 30%."""
        return _nanda_time(study, share)

    CLAIMS.add(f"It groks from {share:.0%}", f"at step {NANDA_STEPS[share]:,}", "nanda_data")(rule)


for _share in 0.25, 0.4, 0.5:
    _add_share(_share)


def _ungrokked(study: Study, size: int, wd: float) -> Sample:
    runs = data.runs(study, "nanda", "test_acc", curriculum="more_data", train_size=[size, 6384], wd=[wd, 1])
    return data.at(study, runs[(runs.train_size == size) & (runs.wd == wd)], "test_acc", 20_000)


@CLAIMS.add("On too few of its examples it loses what it grokked", "below 800 to 1,000 (second-hand)", "ungrokking")
def ungrokking(study: Study) -> Finding:
    """After 20,000 steps at wd 1, test accuracy is at most 50% on 500 examples, and at least 90% on 1,600."""
    ends = {size: _ungrokked(study, size, 1) for size in UNGROKKING_SIZES}
    return Finding(listed(ends, ".0%"), every([ends[500].at_most(0.5), ends[1600].at_least(0.9)]), our_reading=True)


@CLAIMS.add("That size does not depend on the decay", "independent (second-hand)", "ungrokking")
def ungrokking_decay(study: Study) -> Finding:
    """At every size, test accuracy at wd 2 is within 20 points of that at wd 1."""
    gaps = {size: _ungrokked(study, size, 2) - _ungrokked(study, size, 1) for size in UNGROKKING_SIZES}
    return Finding(listed(gaps, "+.0%"), every(gap.between(-0.2, 0.2) for gap in gaps.values()), our_reading=True)


@CLAIMS.add("With weight decay it groks on division", "within 100,000 steps (Merrill et al., Figure 4)", "power")
def power_groks(study: Study) -> Finding:
    """t95 is within that budget, and at least 1.5 times t_mem."""
    t_mem, t95 = (Sample.steps(data.runs(study, "power"), event) for event in ("t_mem", "t95"))
    return Finding(f"t_mem {t_mem:,.0f}, t95 {t95:,.0f}", every([t95.at_most(100_000), (t95 / t_mem).at_least(1.5)]))


def _slingshots(study: Study, eps: float) -> Sample:
    runs = data.runs(study, "power", "norm_head_weight", wd=0, eps=eps, _target_=ANY)
    return data.spikes(study, runs[runs.steps >= 100_000])


@CLAIMS.add("Adam without decay trains in cycles", "repeated spikes of the loss", "slingshot")
def slingshots(study: Study) -> Finding:
    """In 100,000 steps a batch's loss passes 0.1 at least three times, each from a training loss under 1e-4."""
    count = _slingshots(study, 1e-8)
    return Finding(f"{count:.0f} spikes", count.at_least(3))


@CLAIMS.add("With ε = 1e-5 it does not", "no spikes", "slingshot")
def no_slingshots(study: Study) -> Finding:
    """There is no such spike."""
    count = _slingshots(study, 1e-5)
    return Finding(f"{count:.0f} spikes", count.at_most(0))
