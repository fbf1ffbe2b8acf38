"""A user's training examples, read without drawing from their loader or its generators."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
)

from grokking import randomness

MOST_EVALUATED = 16_384  # Training examples in a record's loss and accuracy.
RECENT = 32


class NoBatchesYetError(LookupError):
    """Only the batches that training has used are known, and there are too few so far."""


def is_pair(batch: object) -> bool:
    """Whether it is (inputs, labels)."""
    return isinstance(batch, list | tuple) and len(batch) == 2 and all(isinstance(part, Tensor) for part in batch)


class Examples:
    """From a `DataLoader`'s dataset, where its sampler says which are its own. Else the `recent` batches serve."""

    def __init__(self, loader: object = None, recent: int = RECENT) -> None:
        self.recent: deque[Any] = deque(maxlen=recent)
        self.indices: Sequence[int] = []
        if isinstance(loader, DataLoader) and type(loader.batch_sampler) in (BatchSampler, type(None)):
            self.loader, sampler = loader, getattr(loader.batch_sampler, "sampler", loader.sampler)
            if type(sampler) in (SequentialSampler, RandomSampler, DistributedSampler):
                self.indices = range(len(loader.dataset))  # type: ignore[arg-type]
            elif type(sampler) is SubsetRandomSampler:
                self.indices = [int(i) for i in sampler.indices]

    def see(self, batch: object) -> None:
        if not self.indices:
            self.recent.append(batch)

    def draw(self, generator: torch.Generator, count: int, size: int) -> list[Any]:
        """Whole batches are taken as they are, whatever `size` is, and neighbours differ."""
        if self.indices and self.loader.batch_sampler is not None:
            return [
                self._collate(row)
                for row in torch.randint(len(self.indices), (count, size), generator=generator).tolist()
            ]
        if self.indices:
            order = torch.randperm(len(self.indices), generator=generator).tolist()
            return [self._collate([order[i % len(order)]]) for i in range(count)]
        if len(self.recent) < 2:
            raise NoBatchesYetError
        return [self.recent[i % len(self.recent)] for i in range(-count, 0)]

    def whole(self, most: int = MOST_EVALUATED) -> Iterator[Any]:
        """All of them in batches, or the same sample of about `most` each time."""
        if not self.indices:
            yield from self.recent
            return
        size = getattr(self.loader.batch_sampler, "batch_size", 1)
        most = most if self.loader.batch_sampler is not None else most // 64
        chosen = torch.randperm(len(self.indices), generator=randomness.generator("examples"))[:most].sort().values
        yield from (self._collate(part.tolist()) for part in chosen.split(size))

    def _collate(self, places: list[int]) -> Any:
        items = [self.loader.dataset[self.indices[place]] for place in places]
        return self.loader.collate_fn(items if self.loader.batch_sampler is not None else items[0])
