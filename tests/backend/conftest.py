import gc

import pytest

from grokking.multirun.execution import pools, work
from second_device import DEVICE, SecondDevice


@pytest.fixture
def gpu(monkeypatch):
    """The second device, on which `train` then works unless it is given device=cpu."""
    device = SecondDevice().install(monkeypatch)

    def work_there(jobs, name, *others):
        if name == "cpu":
            return work.work(jobs, name, *others)
        with device:
            return work.work(jobs, name, *others)

    monkeypatch.setattr(pools, "devices", lambda name: ["cpu" if name == "cpu" else str(DEVICE)])
    monkeypatch.setattr(pools, "work", work_there)
    monkeypatch.setattr("grokking.multirun.planning.staleness.witness", lambda *_: {})  # It is made on the CPU.
    gc.freeze()  # The collection before a capture then skips all that the session has imported.
    yield device
    gc.unfreeze()
