"""Turn a function of tensors into machine code. All use of the compiler is here."""

import contextlib
import hashlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import torch
from filelock import FileLock
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

Function = Callable[..., Sequence[Tensor]]


def compile_function(function: Function, inputs: Sequence[Tensor]) -> Function:
    """Compile for the shapes of `inputs`. The function is traced once, gradients and all."""
    with warnings.catch_warnings(action="ignore"):
        graph = make_fx(function)(*(tensor.clone() for tensor in inputs))
        graph.graph.eliminate_dead_code()
        graph.recompile()
        if inputs[0].device.type == "cpu":
            return _ahead_of_time(graph, inputs)
        compiled = torch.compile(graph, dynamic=False, fullgraph=True)
        compiled(*inputs)
        return compiled


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grokking"
    return Path(os.environ.get("GROKKING_CACHE") or usual)


def _ahead_of_time(graph: fx.GraphModule, inputs: Sequence[Tensor]) -> Function:
    """A library on disk loads in milliseconds, where a warm `torch.compile` costs each process seconds."""
    _multiply_with_onednn(graph)
    package = cache_folder() / f"{_digest(graph, inputs)}.pt2"
    package.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(package.with_suffix(".lock")):
        if not package.exists():
            scratch = package.with_suffix(".part.pt2")
            with _variable_onednn_weights():
                torch._inductor.aoti_compile_and_package(
                    torch.export.export(graph, tuple(tensor.clone() for tensor in inputs)),
                    package_path=str(scratch),
                    inductor_configs={"compile_threads": 1},
                )
            scratch.replace(package)
    try:
        loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    except RuntimeError:
        package.unlink(missing_ok=True)
        raise
    return lambda *tensors: loader.run([tensor.contiguous() for tensor in tensors])


def _digest(graph: fx.GraphModule, inputs: Sequence[Tensor]) -> str:
    machine = (torch.__version__, sorted(torch.cpu.get_capabilities().items()), torch.get_num_threads())
    digest = hashlib.sha256(repr((graph.code, [(x.shape, x.dtype) for x in inputs], machine)).encode())
    for node in graph.graph.find_nodes(op="get_attr"):
        constant = getattr(graph, str(node.target)).detach()
        digest.update(repr((constant.shape, constant.dtype)).encode())
        digest.update(constant.flatten().contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:32]


def _multiply_with_onednn(graph: fx.GraphModule) -> None:
    """On AMD processors PyTorch's default float32 product, MKL's, runs at half the speed of oneDNN's."""
    if not (torch.backends.mkl.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")):
        return
    aten = torch.ops.aten
    for node in list(graph.graph.nodes):
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, left, right = node.args
        if node.meta["val"].dtype != torch.float32 or any(term.meta["val"].ndim != 1 for term in bias):
            continue
        with graph.graph.inserting_before(node):
            transposed = graph.graph.call_function(aten.t.default, (right,))
        node.target = torch.ops.mkldnn._linear_pointwise.default
        node.args = (left, transposed, bias[0] if bias else None, "none", [], "")
    graph.recompile()


@contextlib.contextmanager
def _variable_onednn_weights() -> Iterator[None]:
    """Inductor's own rule for oneDNN's product accepts constant weights only."""
    from torch._inductor import ir, lowering, mkldnn_ir

    rules = {}
    if torch.backends.mkldnn.is_available():
        product = torch.ops.mkldnn._linear_pointwise
        rules[product.default] = lambda *args: ir.TensorBox.create(mkldnn_ir.LinearUnary.create(*args))
        rules[product.binary] = lambda *args: ir.TensorBox.create(mkldnn_ir.LinearBinary.create(*args))
    with mock.patch.dict(lowering.lowerings, rules):
        yield
