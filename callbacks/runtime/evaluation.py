"""Opens each record."""

from grokking.callbacks.observer import Observer
from grokking.training.population import Population


class Evaluation(Observer):
    """Opens the records that are due, with losses, accuracies and what the interventions report."""

    def observe(self, population: Population) -> None:
        population.evaluate()
        for run in population.each(population.opened):
            for piece in run.interventions:
                population.write([run], {name: value[None] for name, value in piece.report().items()})
