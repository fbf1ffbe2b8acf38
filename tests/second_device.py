"""A GPU on a machine that has none: "meta" tensors, each shadowed by real storage on the CPU.

Mixing devices raises, as it does on CUDA. What would make the host wait is counted, and spoils a capture. A captured
graph replays the very operations that it saw, on the same memory. It cannot show what Triton or a driver does.
"""

import contextlib
import functools
import weakref
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from grokking.backend.compiler import compile_function
from grokking.backend.tracing import trace

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
_PLAIN = {int, float, bool, type(None)}
_WAITING = ("_local_scalar", "nonzero", "masked_select", "unique", "bincount", "equal", "allclose", "eig", "svd")


def _map(function, value):
    if type(value) in _PLAIN:
        return value
    if isinstance(value, torch.Tensor):
        return function(value)
    return [_map(function, each) for each in value] if isinstance(value, (list, tuple)) else value


def _flat(value):
    found = []
    _map(found.append, value)
    return found


def _view(storage, like):
    blank = torch.empty(0, dtype=like.dtype, device=storage.device)
    view = blank.set_(storage, like.storage_offset(), like.shape, like.stride())
    return view.conj() if like.is_conj() else view


def _real(tensor):
    return _view(tensor.untyped_storage().shadow, tensor) if tensor.is_meta else tensor


def _shadowed(real):
    storage = torch.UntypedStorage(real.untyped_storage().nbytes(), device=DEVICE)
    storage.shadow = real.untyped_storage()
    return _view(storage, real)


@functools.cache
def _kind(op):
    name = op._schema.name
    if op.is_view or op is aten._unsafe_view.default or torch.Tag.inplace_view in op.tags:
        return "view"
    return "index" if name.startswith(("aten::index_put", "aten::_index_put")) or op is aten.index.Tensor else name


class _Graph:
    def __init__(self):
        self.operations = []

    def replay(self):
        with torch._C._DisableTorchDispatch():
            for op, args, kwargs, outputs in self.operations:
                for old, new in zip(outputs, _flat(op(*args, **kwargs)), strict=True):
                    old.copy_(new)


class SecondDevice(TorchDispatchMode):
    """`install` makes it the package's GPU. Enter it around whatever touches `DEVICE`."""

    shape_env = None  # make_fx asks whatever is in the place of fake tensors.

    def __init__(self):
        super().__init__()
        self._mode_key = torch._C._TorchDispatchModeKey.FAKE  # The place below make_fx's tracer.
        self.waits, self.compilations, self.graphs = Counter(), [], weakref.WeakSet()
        self.sync_debug_mode, self.capturing, self.is_mps = "default", None, False

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Or else each operation pays for a wrapper that hides it from torch.compile.

    def install(self, monkeypatch):
        class Stream:
            def wait_stream(self, other):
                pass

        for name, mock in {
            "Stream": Stream,
            "current_stream": Stream,
            "stream": contextlib.nullcontext,
            "synchronize": lambda: None,
            "get_sync_debug_mode": lambda: self.sync_debug_mode,
            "set_sync_debug_mode": functools.partial(setattr, self, "sync_debug_mode"),
            "CUDAGraph": _Graph,
            "graph": self._capture,
        }.items():
            monkeypatch.setattr(torch.cuda, name, mock)
        monkeypatch.setattr("grokking.backend.graphs.can_record", lambda device: device == DEVICE and not self.is_mps)
        monkeypatch.setattr("grokking.backend.program.compile_function", self.compile)
        monkeypatch.setattr(torch, "compile", lambda graph, **_: graph)
        monkeypatch.setattr("grokking.backend.arithmetic.can_compile", lambda device: True)
        monkeypatch.setattr("grokking.multirun.execution.fit._kernels", {})
        monkeypatch.setattr("grokking.training.population.cores", lambda: 1)  # It exists in one thread only.
        # Most of a trace's time goes on annotations that only Inductor reads.
        monkeypatch.setattr("torch.fx.experimental.proxy_tensor.set_meta", lambda proxy, value: proxy, raising=False)
        # These make or read a meta tensor without an operation that could be seen here.
        tensor, address = torch.tensor, torch.Tensor.data_ptr
        monkeypatch.setattr(torch, "tensor", lambda *args, device=None, **kw: _moved(tensor(*args, **kw), device))
        monkeypatch.setattr(torch.Tensor, "new_tensor", lambda t, data: tensor(data, dtype=t.dtype).to(t.device))
        monkeypatch.setattr(
            torch.Tensor, "data_ptr", lambda t: address(t) + t.is_meta * id(t.untyped_storage()) * 2**32
        )
        monkeypatch.setattr(torch.Tensor, "is_mps", property(lambda t: t.is_meta and self.is_mps))
        return self

    def compile(self, function, inputs, *options):
        """The package's own way, but the traced graph is run as it is and not given to Inductor."""
        self.compilations.append([tuple(each.shape) for each in inputs])
        return trace(function, inputs) if inputs[0].is_cpu else compile_function(function, inputs, *options)

    @contextlib.contextmanager
    def _capture(self, graph, stream, capture_error_mode):
        self.capturing = graph
        self.graphs.add(graph)
        try:
            yield
        finally:
            self.capturing = None

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), _kind(op)
        if kind == "view":
            return op(*args, **kwargs)
        tensors, to = _flat([args, list(kwargs.values())]), kwargs.get("device")
        here = [tensor for tensor in tensors if tensor.is_meta]
        if not here and to != DEVICE:
            return op(*args, **kwargs)
        self._check(op, kind, args, kwargs, mixed=bool(here) and any(t.ndim and not t.is_meta for t in tensors))
        given = {}

        def real(tensor):
            found = _real(tensor) if tensor.is_meta or not self.capturing else tensor.clone()
            given[id(found)] = tensor
            return found

        args, kwargs = _map(real, args), {key: _map(real, value) for key, value in kwargs.items()}
        result = op(*args, **(kwargs := kwargs | ({"device": CPU} if to else {})))
        if self.is_mps and to != CPU and any(t.dtype == torch.float64 and id(t) not in given for t in _flat(result)):
            raise TypeError(f"{op} gives float64, which MPS lacks")
        if self.capturing:
            self.capturing.operations.append((op, args, kwargs, _flat(result)))
        if to == CPU:
            return result
        placed = _map(lambda tensor: given[id(tensor)] if id(tensor) in given else _shadowed(tensor), result)
        return tuple(placed) if isinstance(result, tuple) else placed

    def _check(self, op, kind, args, kwargs, mixed):
        if mixed and not (kind == "aten::copy_" or (kind == "index" and args[0].is_meta)):
            raise RuntimeError(f"{op} mixes devices")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{op} has a generator of the CPU")
        if self.is_mps and "eig" in kind:
            raise NotImplementedError(f"{op} has no MPS kernel")
        moves = kind == "aten::_to_copy" and kwargs.get("device", args[0].device) != args[0].device
        copies = kind == "aten::copy_" and args[0].device != args[1].device
        copies |= kind == "aten::where" and not all(tensor.is_meta for tensor in args)  # It may fetch a scalar.
        masks = kind == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
        if mixed or moves or copies or masks or any(word in kind for word in _WAITING):
            self.waits[kind] += 1
            if self.sync_debug_mode == "error":
                raise RuntimeError("called a synchronizing CUDA operation")
            if self.capturing:
                raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


def _moved(tensor, device):
    return tensor if device is None else tensor.to(device)
