"""The example that runs a Llama layer on refops."""

import runpy

import pytest

import refops
from opconform.cli.commands.init import examples

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(examples() / "llama_layer.py"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_each_op_conforms_and_the_output_is_the_models(example, dtype):
    ops, distances = example["compare"](dtype)
    assert {op: len(shares) for op, shares in ops.bound_used.items()} == {
        "rms_norm_forward": 1,
        "linear": 7,
        "rope": 2,
        "attention": 1,
        "add_rms_norm": 1,
        "silu_and_mul": 1,
        "axpby_inplace": 1,
    }
    # Some ten roundings follow one another, and in FP32 the sums' errors count too.
    steps = 10 if dtype == torch.float32 else 2
    assert distances["refops from the model"] < steps * torch.finfo(dtype).eps
    own_error = distances["the model from itself in FP64"]
    assert distances["refops from the model in FP64"] < 2 * own_error


def test_an_op_that_is_wrong_stops_the_layer(example, monkeypatch):
    rope = refops.rope
    monkeypatch.setattr(refops, "rope", lambda **args: rope(**args | {"interleaved": True}))
    with pytest.raises(AssertionError, match=r"rope \[bf16\] does not conform"):
        example["compare"](torch.bfloat16)
