"""Opens each record."""

from grokking.callbacks.observer import Observer
from grokking.training.population import Population


class Evaluation(Observer):
    """Opens the records that are due, with losses, accuracies scheduled values and what the interventions report."""

    def observe(self, population: Population) -> None:
        population.evaluate()
        for run in population.each(population.opened):
            now = run.now
            followed = dict.fromkeys(key for schedule in run.schedules for key in schedule.keys(now))
            population.write(
                [run],
                {
                    f"scheduled_{key.removeprefix('intervention.').replace('/', '_')}": now[key][None]
                    for key in followed
                },
            )
            for piece in run.interventions:
                population.write([run], {name: value[None] for name, value in piece.report().items()})
