"""A kernel and its reference: runs either on given inputs, and traces the reference."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opconform.api.tracing.traced_op import Guard, Output, Structure, TracedOp
from opconform.api.tracing.tracer import Tracer
from opconform.api.tracing.values import FORMAT_OF_DTYPE, as_array, step
from opconform.api.verifying.arguments import (
    Signature,
    Slot,
    check_type,
    match_parameters,
    module_slots,
    running_statistics,
)
from opconform.api.verifying.options import Options, TooLarge, check_size
from opconform.api.verifying.results import (
    AFTER,
    GRADIENT,
    Tensors,
    flattened,
    malformed,
    misplaced,
)
from opconform.errors import NotJudged, UsageError
from opconform.importing import describe
from opconform.numerics.formats import Array, wide
from opconform.numerics.formula import Term, argument, steps
from opconform.numerics.fp_mode import PortMode
from opconform.numerics.repeats import holds
from opconform.ports.port import Outcome
from opconform.spec import Args


class ReferenceRaised(Exception):
    pass


class Subject:
    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        options: Options,
        mode: PortMode,
        watch: Callable[[str | None], None],
    ) -> None:
        self.clause = "example"
        """The one that is running. `watch` is told of it whenever the kernel starts."""
        self.kernel, self.reference, self.options, self.watch = kernel, reference, options, watch
        self.name = re.sub(r"\W", "", getattr(reference, "__name__", type(reference).__name__))
        self.signature, self._mode = Signature(reference, args, kwargs), mode
        leaves = self.signature.leaves
        given = [Slot.of(n, "argument", x) for n, x in leaves.items() if torch.is_tensor(x)]
        if not given:
            raise UsageError("verify needs an example with at least one tensor")
        self.scalars = {name: x for name, x in leaves.items() if type(x) is float}
        self.slots = {slot.name: slot for slot in given}
        for slot in module_slots(reference):
            self._add(slot)
        self.differing = match_parameters([*self.slots.values()], kernel)
        self._statistics = running_statistics(kernel)
        self._key_order: dict[Any, int] = {}
        """Of the dicts that the reference returns."""
        self.differentiated: list[str] = []
        self.probabilities: set[str] = set()
        """The arguments that the reference needs to lie from 0 to 1."""
        self._captured: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._traces: dict[tuple[Any, ...], TracedOp] = {}
        self._updated: set[str] = set()
        """What the reference writes to."""
        self._out = "out"
        while any(name.startswith(self._out) for name in (*leaves, *self.slots)):
            self._out = f"_{self._out}"

    def _add(self, slot: Slot) -> Slot:
        while slot.name in self.slots or slot.name in self.scalars:
            slot.name = f"self.{slot.name}"
        return self.slots.setdefault(slot.name, slot)

    @property
    def example(self) -> Args:
        return {name: slot.example for name, slot in self.slots.items()} | self.scalars

    def restore(self) -> None:
        for tensor, saved in self._statistics:
            _write(tensor, saved)
        self._load(self.example)

    def differentiate(self, names: list[str]) -> None:
        """From here on a call also gives these gradients, and takes one for each of its outputs."""
        rng, forward = np.random.default_rng(self.options.seed), self.trace(self.example)
        device = next(iter(self.slots.values())).tensor.device
        for name, output in forward.results.items():
            if output.fmt.precision and not name.endswith(AFTER):
                values = torch.from_numpy(np.asarray(rng.standard_normal(output.shape)))
                self._add(Slot.of(name + GRADIENT, "gradient", values.to(device, output.dtype)))
        self.differentiated, self._traces = names, {}

    def with_gradients(self, inputs: Args) -> Args:
        """Resized inputs, with gradients of the shapes that the outputs now have."""
        slots = [slot for slot in self.slots.values() if slot.role == "gradient"]
        names, self.differentiated = self.differentiated, []
        try:
            outputs = self._traced(inputs).results if slots else {}
        except (ReferenceRaised, TooLarge):  # so the call will be left out
            return inputs
        finally:
            self.differentiated = names
        shapes = [outputs[slot.name.removesuffix(GRADIENT)].shape for slot in slots]
        return inputs | {
            s.name: np.resize(s.example, n) for s, n in zip(slots, shapes, strict=True)
        }

    def trace(self, inputs: Args) -> TracedOp:
        """A trace that rests on values which Python saw is made again for each call."""
        key = tuple(getattr(x, "shape", x) for x in inputs.values())
        if key in self._traces:
            return self._traces[key]
        op = self._traced(inputs)
        if unsupported := [term for term in op.steps if term.step == "unsupported"]:
            raise NotJudged(f"{self.name}: verify cannot trace {unsupported[0].detail}")
        if not op.guards:
            self._traces[key] = op
        return op

    def _traced(self, inputs: Args) -> TracedOp:
        def new_parameter(parameter: torch.Tensor) -> Term:
            slot = self._add(Slot.of(f"parameter{len(self.slots)}", "parameter", parameter))
            inputs[slot.name] = slot.example
            return argument(slot.name, slot.example.shape, slot.fmt)

        tracer, inputs = Tracer(self.options.tf32, check_size, new_parameter), dict(inputs)
        with self._running():
            tensors, bound = self._tensors(inputs, kernel=False), {}
            for name, tensor in tensors.items():
                bound[name] = argument(name, inputs[name].shape, self.slots[name].fmt)
                tracer.bind(tensor, bound[name])
            try:
                with tracer.watching():
                    found, structure = self._outputs(self.reference, inputs, tensors)
            except (NotJudged, UsageError):
                raise
            except Exception as error:
                raise ReferenceRaised(describe(error)) from error
            self._captured = self._captured or tracer.captured
            self._updated |= {n for n, term in bound.items() if tracer.term(tensors[n]) is not term}
            results = {
                name: _output(tracer, name, tensor)
                for name, tensor in (found | self._in_place(tensors)).items()
                if tensor is not None
            }
        self.probabilities |= {t.name for t in tracer.probabilities if t.step == "argument"}
        if not any(np.prod(each.shape) for each in results.values()):
            raise NotJudged(f"{self.name}: the reference gives no element to judge")
        guards = [replace(g, term=step("output", g.term)) for g in tracer.guards if _varies(g)]
        return TracedOp.of(self.name, inputs, results, structure=structure, guards=guards)

    def _in_place(self, tensors: Tensors) -> Tensors:
        judged = "in_place" not in self.options.skip
        updated = (n for n in tensors if n in self._updated and not self.slots[n].in_module)
        return {name + AFTER: tensors[name] for name in updated if judged}

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        backward = bool(self.differentiated)
        with self._mode.applied(), torch.inference_mode(False), torch.set_grad_enabled(backward):
            yield

    def _load(self, inputs: Args) -> None:
        torch.clear_autocast_cache()  # it keeps casts of the parameters' earlier values
        for tensor, saved in self._captured:
            if not _holds(tensor, as_array(saved)):
                _write(tensor, saved)
        for slot in (slot for slot in self.slots.values() if slot.in_module):
            for own in (slot.tensor, slot.kernel_tensor):
                if own is not None and not _holds(own, inputs[slot.name]):
                    _write(own, slot.on_device(inputs[slot.name]))

    def _tensors(self, inputs: Args, kernel: bool, into: Tensors | None = None) -> Tensors:
        """`into` holds tensors that are used again, and takes those that it lacks."""
        self._load(inputs)
        tensors = {}
        for name, slot in self.slots.items():
            if slot.in_module:
                tensors[name] = (
                    slot.kernel_tensor if kernel and slot.kernel_tensor is not None else slot.tensor
                )
                continue
            tensor = slot.on_device(inputs[name])
            if name in self.differentiated:
                tensor.requires_grad_()
                tensor = tensor.clone() if name in self._updated else tensor
            elif into is not None:
                tensor = into.setdefault(name, tensor).copy_(tensor)
            elif kernel and inputs[name] is slot.example and name not in self._updated:
                tensor = slot.broadcast(tensor)
            tensors[name] = tensor
        return tensors

    def _outputs(
        self, function: Callable[..., Any], inputs: Args, tensors: Tensors
    ) -> tuple[Tensors, Structure]:
        args, kwargs = self.signature.having(inputs | tensors)
        # An op in place moves a tensor on in autograd's graph.
        edges = [torch.autograd.graph.get_gradient_edge(tensors[n]) for n in self.differentiated]
        leaves, structure = flattened(function(*args, **kwargs), self._key_order)
        found = {f"{self._out}{at}" if leaves[1:] else self._out: x for at, x in enumerate(leaves)}
        if not edges:
            return found, structure
        pairs = [
            (x, tensors[name + GRADIENT])
            for name, x in found.items()
            if getattr(x, "requires_grad", False) and name + GRADIENT in tensors
        ]
        gradients: Sequence[Any] = [None] * len(edges)
        if pairs and all(x.shape == gradient.shape for x, gradient in pairs):
            outputs, given = zip(*pairs, strict=True)
            gradients = torch.autograd.grad(outputs, edges, given, allow_unused=True)
        found |= {n + GRADIENT: x for n, x in zip(self.differentiated, gradients, strict=True)}
        return found, structure

    def run(
        self, op: TracedOp, inputs: Args, kernel: bool = True, into: Tensors | None = None
    ) -> Outcome:
        with self._running():
            tensors = self._tensors(inputs, kernel, into)
            self.watch(self.clause if kernel else None)
            try:
                function = self.kernel if kernel else self.reference
                found, structure = self._outputs(function, inputs, tensors)
                found |= self._in_place(tensors)
                if wrong := misplaced(structure, op) or malformed(found, op):
                    return Outcome({}, "error", wrong)
                outputs = {name: np.atleast_1d(as_array(found[name])).copy() for name in op.results}
            except (Exception, SystemExit) as error:
                return Outcome({}, "exception", describe(error))
            finally:
                self.watch(None)
        changed = [
            name
            for name, tensor in tensors.items()
            if not (name in self._updated or self.slots[name].role == "buffer")
            and "unchanged" not in self.options.skip
            and not _holds(tensor, inputs[name])
        ]
        return Outcome(outputs, changed=changed)

    def read_by_kernel(self, slots: Sequence[Slot]) -> list[Slot]:
        """The parameters with which the kernel's results change. It may have copies of others."""
        op, rng = self.trace(self.example), np.random.default_rng(0)
        before = self.run(op, self.example) if slots else Outcome({})

        def is_read(slot: Slot) -> bool:
            values = wide(slot.example)
            other = (np.abs(values).max(initial=0) or 1) * rng.uniform(2, 4, values.shape)
            after = self.run(op, self.example | {slot.name: slot.fmt.array(other)})
            if before.raised or after.raised:
                return True
            return any(_differ(before.outputs[name], after.outputs[name]) for name in op.results)

        return list(filter(is_read, slots))


def _differ(a: Array, b: Array) -> bool:
    """By more than another order of additions would account for."""
    margin = 2.0**-7 * np.abs(np.nan_to_num(wide(a), posinf=0, neginf=0)).max(initial=0)
    return not np.allclose(wide(a), wide(b), 0, margin, equal_nan=True)


def _write(tensor: torch.Tensor, values: torch.Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(values)


def _holds(tensor: torch.Tensor, array: Array) -> bool:
    return tensor.shape == array.shape and holds(as_array(tensor).ravel(), array.ravel())


def _output(tracer: Tracer, name: str, tensor: Any) -> Output:
    if not torch.is_tensor(tensor):
        raise NotJudged(f"the reference returns a {type(tensor).__name__} as {name}, not a tensor")
    term = tracer.term(tensor)
    if not any(each.step == "unsupported" for each in steps([term])):
        check_type(f"the reference's {name}", tensor, or_fp64=False)
    fmt = FORMAT_OF_DTYPE.get(tensor.dtype, FORMAT_OF_DTYPE[torch.float32])
    return Output(step("output", term), fmt, tuple(tensor.shape), tensor.dtype)


def _varies(guard: Guard) -> bool:
    leaves = (term.step for term in steps([guard.term]) if not term.operands)
    return any(leaf in ("argument", "unsupported") for leaf in leaves)
