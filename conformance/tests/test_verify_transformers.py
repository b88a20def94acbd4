"""`verify` on right and wrong kernels for the layers of Llama, Gemma and GPT-2."""

import importlib
from functools import partial

import pytest

from opconform import verify

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
LAYERS = importlib.import_module("transformer_kernels").LAYERS

WITHIN_THE_BOUND_IN_BF16 = {"E[x²] - E[x]²"}
pytestmark = [
    pytest.mark.no_cover,
    pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str),
    pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name),
]


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr("opconform.api.verifying.shrink.MOST_TRIES", 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_the_reference_and_the_right_kernels_pass(layer, dtype):
    reference = layer.reference(dtype)
    kernels = [reference, *(partial(kernel, reference) for kernel in layer.right.values())]
    outputs = torch.utils._pytree.tree_leaves

    # In one call of verify, the bounds are worked out once for each input.
    def each_in_turn(*args):
        return [outputs(kernel(*args)) for kernel in kernels]

    report = verify(each_in_turn, _Repeated(reference, len(kernels)), *layer.arguments(dtype))
    assert "PyTorch's own" not in str(report)
    assert not report.notes


class _Repeated:
    def __init__(self, reference, count):
        self.reference, self.count = reference, count

    def __call__(self, *args):
        return [self.reference(*args)] * self.count


def test_the_wrong_kernels_fail(layer, dtype):
    reference = layer.reference(dtype)
    for name, kernel in layer.wrong.items():
        if dtype == torch.float32 or name not in WITHIN_THE_BOUND_IN_BF16:
            with pytest.raises(AssertionError, match="FAILED"):
                verify(partial(kernel, reference), reference, *layer.arguments(dtype))
                pytest.fail(f"{name} passed")
