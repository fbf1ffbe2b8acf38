"""What a task must have for a probe, an intervention or an analysis to mean anything on it."""

from grokking.config.schema import ATTACHED
from grokking.errors import UserError
from grokking.measures import fourier
from grokking.tasks import formula, groups
from grokking.training.run import Run


def without_cyclic_order(run: Run) -> str | None:
    """Why the tokens are not residues, where that is known. A table or a user's own classes may well be."""
    if run.config.task:
        return "this task's tokens have no cyclic order" if run.task.kind == "sequence" else None
    if run.config.parity:
        return "the bits of op=parity have no cyclic order"
    for name in () if run.config.table else run.config.operations:
        if (group := groups.named(name)) and group.family != "c":
            return f"the elements of {name} have no cyclic order"
    return None


def require_cyclic_order(run: Run, user: str) -> None:
    if reason := without_cyclic_order(run):
        raise UserError(f"{user} needs tokens that are residues, and {reason}. Leave it out.")


def formulas(run: Run) -> set[str]:
    """Of its operations, in one spelling. None are known of a table or a user's own data."""
    config = run.config
    if config.table or config.task or config.setup == ATTACHED:
        return set()
    return {formula.canonical(formula.OPERATIONS.get(op, op)) for op in config.operations}


def own_basis(run: Run) -> str:
    """That in which the operation is a sum."""
    multiplies = set() < formulas(run) <= {"a * b", "b * a", "a / b", "b / a"}
    return fourier.bases_for(run.task.p)[-1] if multiplies else "natural"


def own_cycle(run: Run) -> list[int]:
    """The residues in the order of that basis."""
    return fourier.powers_of_generator(run.task.p) if own_basis(run) == "dlog" else list(range(run.task.p))


def require_softmax(run: Run, user: str) -> None:
    if run.config.task and run.task.kind == "real":
        raise UserError(f"{user} needs classes, and this task's targets are real numbers.")
    if run.config.loss in ("mse", "hinge", "summed_hinge"):
        raise UserError(f"{user} concerns the softmax, and loss={run.config.loss} has none.")
