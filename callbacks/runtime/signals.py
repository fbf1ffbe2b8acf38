"""Checkpoint before a signal ends the process."""

import signal
import threading

from grokking.callbacks.observer import Observer
from grokking.callbacks.runtime.recorder import Recorder
from grokking.training.population import Population

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2") if hasattr(signal, name)]


class SaveOnSignal(Observer):
    """Holds a signal until the next pause, saves, and passes it to whoever had it before `fit`.

    Lightning's own handlers would interrupt a step half way, or exit with status 0.
    """

    def __init__(self, recorder: Recorder) -> None:
        on_main_thread = threading.current_thread() is threading.main_thread()
        self.outer = {number: signal.getsignal(number) for number in _SIGNALS if on_main_thread}
        self.recorder, self.listening = recorder, False
        self.pending: list[int] = []

    def observe(self, population: Population) -> None:
        if not self.listening:
            self.listening = True
            for number in self.outer:
                signal.signal(number, lambda number, _: self._receive(number, population))
        if self.pending:
            self.recorder.save(population)
        while self.pending:
            self._pass_on(self.pending.pop(0))

    def restore(self) -> None:
        for number, handler in self.outer.items():
            signal.signal(number, handler)

    def _receive(self, number: int, population: Population) -> None:
        if population.step == self.recorder.saved_step:  # Nothing to lose, and a compilation may be ahead.
            self._pass_on(number)
        else:
            self.pending.append(number)

    def _pass_on(self, number: int) -> None:
        own = signal.signal(number, self.outer[number])
        signal.raise_signal(number)
        signal.signal(number, own)
