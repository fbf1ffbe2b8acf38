"""A bounded record of a weight trajectory."""

import torch
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.measures import pca
from grokking.measures.layout import Layout

COMPONENTS = 2  # Per matrix, in the trajectory basis.


class Trajectory:
    """Evenly spaced snapshots from step 0, halved whenever they would outgrow the limit.

    Before each halving, the matrices' Gram matrices are set aside, so that PCA over an early window keeps
    its resolution however long the run goes on. All state is in `memory`, a flat dict of tensors.
    A snapshot is the weights of `layout`, followed by any `buffers`.
    """

    def __init__(self, memory: Tensors, layout: Layout, every: int, limit: int, buffers: Layout | None = None) -> None:
        self.memory, self.layout, self.limit, self.buffers = memory, layout, limit, buffers or Layout({})
        self.whole = Layout({name: block.shape for name, block in (layout.blocks | self.buffers.blocks).items()})
        memory.setdefault("spacing", torch.tensor(every))
        memory.setdefault("step", torch.zeros(0, dtype=torch.long))

    @property
    def steps(self) -> list[int]:
        return self.memory["step"].tolist()

    def wants(self, step: int) -> bool:
        return step % int(self.memory["spacing"]) == 0

    def add(self, step: int, params: Tensor, ends_window: bool = False) -> None:
        """Keep a snapshot. The one that ends the window is never dropped, and fixes the basis."""
        memory = self.memory
        self._append(step, params)
        if ends_window and "basis" not in memory:
            memory["basis"], memory["until"] = self._basis(), torch.tensor(step)
        # Two places are held back, for the end of the window and for the last step.
        if sum(map(self.wants, self.steps)) > self.limit - 2:
            memory |= self._grams()
            memory["spacing"] = memory["spacing"] * 2
            dropped = [t for t in self.steps if not self.wants(t) and t != memory.get("until")]
            memory["step"] = torch.tensor([t for t in self.steps if t not in dropped])
            for t in dropped:
                del memory[f"snapshot/{t}"]

    def export(self, step: int, params: Tensor) -> tuple[Tensors, Tensors]:
        """The snapshots under the parameters' names, and the PCA data, for a run that ends here."""
        ended = Trajectory(dict(self.memory), self.layout, 0, self.limit, self.buffers)
        ended._append(step, params)
        named = self.whole.named(torch.stack([ended.memory[f"snapshot/{t}"] for t in ended.steps]))
        data = {key: value for key, value in self.memory.items() if key.startswith(("gram/", "basis", "until"))}
        if "basis" not in data:
            data |= {"basis": ended._basis(), "until": torch.tensor(step)}
        for name, block in self.layout.matrices.items():
            data[f"size/{name}"] = torch.tensor(block.span.stop - block.span.start)
        return named | {"step": ended.memory["step"]}, ended._grams() | data

    def release(self) -> None:
        """Forget the snapshots, once they are in a file from which `restore` can take them."""
        for t in self.steps:
            del self.memory[f"snapshot/{t}"]

    def restore(self, exported: Tensors) -> None:
        snapshots = dict(zip(exported["step"].tolist(), self.whole.flat(exported), strict=True))
        self.memory |= {f"snapshot/{t}": snapshots[t].clone() for t in self.steps}

    def _append(self, step: int, params: Tensor) -> None:
        if step not in self.steps:
            self.memory[f"snapshot/{step}"] = params.detach().to("cpu", torch.float32, copy=True)
            self.memory["step"] = torch.tensor([*self.steps, step])

    def _of(self, span: slice) -> Tensor:
        return torch.stack([self.memory[f"snapshot/{t}"][span] for t in self.steps])

    def _grams(self) -> Tensors:
        prefix = f"gram/{self.steps[-1]}/"
        grams = {prefix + name: pca.gram(self._of(block.span)) for name, block in self.layout.matrices.items()}
        return grams | {prefix + "step": self.memory["step"].clone()}

    def _basis(self) -> Tensor:
        basis = torch.zeros(COMPONENTS, self.layout.size)
        for block in self.layout.matrices.values():
            basis[:, block.span] = pca.directions(self._of(block.span), COMPONENTS)
        return basis


def grams_until(data: Tensors, until: int) -> tuple[Tensor, Tensors]:
    """The steps and Gram matrices of the finest stored snapshots that cover steps 0 to `until`."""
    ends = sorted({int(key.split("/")[1]) for key in data if key.startswith("gram/")})
    prefix = f"gram/{next((end for end in ends if end >= until), ends[-1])}/"
    found = {key.removeprefix(prefix): value for key, value in data.items() if key.startswith(prefix)}
    steps = found.pop("step")
    count = int((steps <= until).sum())
    return steps[:count], {name: gram[:count, :count] for name, gram in found.items()}
