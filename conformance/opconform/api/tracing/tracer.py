"""Watches the ATen ops of one run of a function, and gives each result its term."""

import contextlib
import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from opconform.api.tracing import movement, pointwise, pools, products, reductions  # noqa: F401
from opconform.api.tracing.memory import Memory, View
from opconform.api.tracing.traced_op import Guard
from opconform.api.tracing.values import (
    FORMAT_OF_DTYPE,
    RULES,
    TAKE_INTEGERS,
    Node,
    Unsupported,
    Value,
    as_array,
    constant,
    converted,
    half_format,
    in_any,
    rounded,
    step,
)
from opconform.numerics.array_bounds import Indexing
from opconform.numerics.formats import Array, Format
from opconform.numerics.formula import Term

aten, Tag = torch.ops.aten, torch.Tag
_TORCH, _OURS = Path(torch.__file__).parent, Path(__file__).parent.parent
_RANDOM = "(it draws random numbers; a module with dropout needs .eval())"
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_ROUND_INSIDE = {"logit", "xlogy", "linspace", "binary_cross_entropy_with_logits"}
_ROUND_INSIDE |= {f"{name}_loss" for name in ("mse", "smooth_l1", "huber", "soft_margin")}
"""PyTorch's 16-bit kernels for these round steps that its decompositions keep in FP32."""


class Tracer(TorchDispatchMode):
    def __init__(
        self, tf32: bool, check_size: Callable[[str, Sequence[int]], None], parameter: Any
    ) -> None:
        """`parameter` gives the term for a parameter that is met without having been bound."""
        super().__init__()
        self.tf32, self.check_size, self.parameter = tf32, check_size, parameter
        self.guards: list[Guard] = []
        self.probabilities: list[Term] = []
        """What PyTorch asserts to lie from 0 to 1, which on a GPU ends the process's use of it."""
        self.captured: list[tuple[torch.Tensor, torch.Tensor]] = []
        """The other tensors that it met, each with a copy from then."""
        self._memories: dict[int, Memory] = {}
        self._values: dict[tuple[Term, torch.dtype], Term] = {}
        self._decomposing: list[Any] = []
        self._narrow: Format | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op imports the compiler, which takes seconds

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Attention is traced as its formula, whichever kernel the device would choose."""
        with sdpa_kernel(SDPBackend.MATH), _Escapes(self), self:
            yield

    def bind(self, tensor: torch.Tensor, term: Term) -> None:
        key = _storage_id(tensor)
        if key not in self._memories:
            self._memories[key] = Memory(tensor)
        self._memories[key].write(View.of(tensor), term)

    def term(self, tensor: torch.Tensor) -> Term:
        if tensor.dtype not in FORMAT_OF_DTYPE or tensor.layout != torch.strided:
            kind = tensor.dtype if tensor.layout == torch.strided else tensor.layout
            return self.unsupported(f"a tensor of {kind}")
        if _storage_id(tensor) not in self._memories:
            self._capture(tensor)
        memory = self._memories[_storage_id(tensor)]
        if memory.dtype != tensor.dtype:
            return self.unsupported(f"a view of {memory.dtype} as {tensor.dtype}")
        return memory.read(View.of(tensor))

    def _capture(self, tensor: torch.Tensor) -> None:
        if isinstance(tensor, torch.nn.Parameter):
            return self.bind(tensor, self.parameter(tensor))
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        self.check_size("a tensor that the reference uses", [size])
        whole = tensor.detach().as_strided([size], [1], 0)
        self.captured.append((whole, saved := whole.clone()))
        term = replace(constant(as_array(saved)), format=FORMAT_OF_DTYPE[tensor.dtype])
        return self.bind(whole, term)

    def unsupported(self, what: str) -> Term:
        """It stops the verdict only if a result depends on it."""
        return step("unsupported", detail=f"{what}{_line()}")

    def guard(self, tensor: torch.Tensor, what: str) -> None:
        term = self._value(tensor).read
        self.guards.append(Guard(term, as_array(tensor).copy(), f"{what}{_line()}"))

    def _value(self, tensor: torch.Tensor) -> Value:
        term = self.term(tensor)
        if self._narrow and tensor.dtype == torch.float32:
            term = rounded(term, self._narrow)
        value = Value(tensor, term)
        # One rounding serves every reader.
        vars(value)["read"] = self._values.setdefault((term, tensor.dtype), value.read)
        return value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _tensors((args, kwargs))
        if any(tensor.layout != torch.strided for tensor in tensors):
            return self._mark_unsupported(func, func(*args, **kwargs), "on a sparse tensor")
        known = {_storage_id(tensor) for tensor in tensors}
        for tensor in tensors:
            if _storage_id(tensor) not in self._memories:
                self.term(tensor)
        if Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return self._mutation(func, args, kwargs)
        self._check_beforehand(func, tensors)
        result = func(*args, **kwargs)
        results = _tensors(result)
        if not results:
            for tensor in tensors if Tag.data_dependent_output in func.tags else ():
                self.guard(tensor, "a tensor's value in Python")
        elif not all(
            each.layout == torch.strided and _storage_id(each) in known for each in results
        ):
            for each in results:
                self.check_size(f"the result of {_name(func)}", each.shape)
            self._record(func, args, kwargs, result)
        return result

    def _check_beforehand(self, func: Any, tensors: Sequence[torch.Tensor]) -> None:
        """These can make far more than they are given."""
        what = f"the result of {_name(func)}"
        if Tag.pointwise in func.tags and len(tensors) > 1:
            sizes = itertools.zip_longest(*(x.shape[::-1] for x in tensors), fillvalue=1)
            self.check_size(what, [*map(max, sizes)][::-1])
        elif func in (aten.mm.default, aten.bmm.default, aten.addmm.default):
            self.check_size(what, [*tensors[-2].shape[:-1], tensors[-1].shape[-1]])

    def _record(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        results = tree_leaves(result)
        try:
            terms = self._terms(func, args, kwargs, results)
        except Unsupported as error:
            self._mark_unsupported(func, result, str(error))
            return
        self._mark_unsupported(func, results[len(terms) :], "for that result")
        for tensor, term in zip(results, terms, strict=False):
            if tensor is not None:
                self.bind(tensor, term)

    def _mark_unsupported(self, func: Any, result: Any, why: str) -> Any:
        for tensor in _tensors(result):
            if tensor.layout == torch.strided:
                name = _name((*self._decomposing, func)[0])
                self.bind(tensor, self.unsupported(f"{name} {why}".strip()))
        return result

    def _terms(self, func: Any, args: Any, kwargs: Any, results: list[Any]) -> list[Term]:
        name, tensors = func.overloadpacket.__name__, _tensors((args, kwargs))
        if _is_random(func) and "attention" not in name:
            raise Unsupported(_RANDOM)
        if any(tensor.dtype not in FORMAT_OF_DTYPE for tensor in (*tensors, *_tensors(results))):
            raise Unsupported("on that dtype")
        if name == "binary_cross_entropy":
            self.probabilities += [self.term(tensor) for tensor in args[:2]]
        if Tag.dynamic_output_shape in func.tags:
            by_mask = name in ("index", "masked_select")
            for tensor in _tensors(args[1:]) if by_mask else tensors:
                if tensor.dtype == torch.bool or not by_mask:
                    self.guard(tensor, f"the size of the result of {_name(func)}")
            if not by_mask:
                return [constant(as_array(each)) for each in results]
        whole = not any(t.dtype.is_floating_point for t in (*tensors, *_tensors(results)))
        if whole and not (func.namespace == "aten" and name in TAKE_INTEGERS):
            return [self._on_integers(func, args, kwargs, at) for at in range(len(results))]
        if func.namespace == "aten" and name in RULES:
            values, named = tree_map_only(torch.Tensor, self._value, (args, kwargs))
            found = RULES[name](Node(func, _tensors(results)[0], self.tf32), *values, **named)
            return found if isinstance(found, list) else [found]
        return self._decomposed(func, args, kwargs, results)

    def _on_integers(self, func: Any, args: Any, kwargs: Any, which: int) -> Term:
        """Nothing rounds, so PyTorch's own answer is the right one."""
        tensors = _tensors((args, kwargs))
        blank = tree_map_only(
            torch.Tensor, lambda tensor: _Placeholder(tensor.dtype), (args, kwargs)
        )

        def on_cpu(*arrays: Array) -> Array:
            rest = iter(arrays)
            given, named = tree_map_only(
                _Placeholder, lambda b: torch.tensor(next(rest)).to(b.dtype), blank
            )
            named = named | {"device": torch.device("cpu")} if "device" in named else named
            return np.asarray(tree_leaves(func(*given, **named))[which].numpy())

        how = Indexing([tuple(tensor.shape) for tensor in tensors], len(tensors), on_cpu)
        if Tag.pointwise in func.tags or func.overloadpacket is aten.floor_divide:
            how = replace(how, spoils=in_any)
        return step("on_integers", *map(self.term, tensors), detail=how)

    def _decomposed(self, func: Any, args: Any, kwargs: Any, results: list[Any]) -> list[Term]:
        """PyTorch's own account of the op in simpler ones."""
        simpler = decomposition_table.get(func) or getattr(func, "impl_aten", None)
        if func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            simpler = simpler or func.decompose
        if simpler is None or func in self._decomposing:
            raise Unsupported
        narrow = self._narrow
        if func.overloadpacket.__name__.removesuffix("_backward") in _ROUND_INSIDE:
            self._narrow = half_format(_tensors(results)[0].dtype)
        self._decomposing.append(func)
        try:
            with self:
                found = tree_leaves(simpler(*args, **kwargs))
        except (RuntimeError, AssertionError, TypeError) as error:
            raise Unsupported("with these arguments") from error
        finally:
            self._decomposing.pop()
            self._narrow = narrow
        if found and found[0] is NotImplemented:
            raise Unsupported("with these arguments")
        return [
            step("undefined") if each is None or real is None else self._stored(each, real)
            for each, real in zip(found, results, strict=False)
        ]

    def _stored(self, source: torch.Tensor, target: torch.Tensor) -> Term:
        if target.dtype not in FORMAT_OF_DTYPE:
            return self.term(target)
        return converted(Value(source, self.term(source)), target.dtype)

    def _mutation(self, func: Any, args: Any, kwargs: Any) -> Any:
        """An op in place, or with `out`, writes what its plain form returns."""
        schema = func._schema.arguments
        given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
        written = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        targets = _tensors([given.get(name) for name in written])
        name, terms = func.overloadpacket.__name__, None
        if func.namespace == "aten" and hasattr(aten, name.removesuffix("_")):
            plain = {key: value for key, value in kwargs.items() if key not in written}
            if (name.endswith("_") or len(plain) < len(kwargs)) and not _is_random(func):
                with self:
                    found = _tensors(getattr(aten, name.removesuffix("_"))(*args, **plain))
                terms = list(map(self._stored, found, targets))
        result = func(*args, **kwargs)
        if terms is None:
            self._mark_unsupported(func, (targets, result), _RANDOM if _is_random(func) else "")
        for target, term in zip(targets, terms or (), strict=False):
            self.bind(target, term)
        return result


@dataclass(frozen=True)
class _Placeholder:
    dtype: torch.dtype


class _Escapes(TorchFunctionMode):
    """The ways out of PyTorch that no ATen op shows."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("tolist", "numpy", "__array__", "__dlpack__") and _tracing(self.tracer):
            with _disable_current_modes():
                self.tracer.guard(args[0], f"Tensor.{name}")
                if name != "tolist" and args[0].dtype.is_floating_point:
                    guard = self.tracer.guards[-1]
                    opaque = step("unsupported", guard.term, detail=guard.what)
                    self.tracer.guards[-1] = replace(guard, term=opaque)
        with _without_libraries() if name in _RECURRENT else contextlib.nullcontext():
            return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _without_libraries() -> Iterator[None]:
    """PyTorch then takes a recurrent layer step by step."""
    backends: Any = torch.backends
    before = backends.mkldnn.enabled, backends.cudnn.enabled
    backends.mkldnn.enabled = backends.cudnn.enabled = False
    try:
        yield
    finally:
        backends.mkldnn.enabled, backends.cudnn.enabled = before


def _tracing(tracer: Tracer) -> bool:
    """False while the tracer itself is at work."""
    return torch.utils._python_dispatch._get_current_dispatch_mode() is tracer


def _storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _is_random(func: Any) -> bool:
    return Tag.nondeterministic_seeded in func.tags


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _name(func: Any) -> str:
    return str(func.overloadpacket)


def _line() -> str:
    """Where the reference is: in its author's code if that is on the stack, or else in PyTorch."""
    frames = []
    for frame, number in traceback.walk_stack(None):
        path = Path(frame.f_code.co_filename)
        if path.is_relative_to(_OURS / "verifying"):
            break
        if not path.is_relative_to(_OURS):
            frames.append(traceback.FrameSummary(str(path), number, frame.f_code.co_name))
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(_TORCH)]
    own += [frame for frame in frames if frame.name == "forward"]
    if not own:
        in_backward = torch._C._current_autograd_node() is not None
        return ", in the reference's backward" * in_backward
    return f", at {Path(own[0].filename).name}, line {own[0].lineno}: {own[0].line}".rstrip(": ")
