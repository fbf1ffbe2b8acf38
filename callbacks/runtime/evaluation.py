"""Opens each record."""

from grokking.callbacks.observer import Observer
from grokking.training.population import Population


class Evaluation(Observer):
    """Opens the records that are due, with losses, accuracies, scheduled values and the interventions' reports."""

    def observe(self, population: Population) -> None:
        population.evaluate()
        for run in population.each(population.opened):
            now = run.now
            followed = {name: value for schedule in run.schedules for name, value in schedule.columns(now).items()}
            population.write([run], {name: value[None] for name, value in followed.items()})
            for piece in run.interventions:
                population.write([run], {name: value[None] for name, value in piece.report().items()})
