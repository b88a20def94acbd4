"""The example on T5's activations."""

import re
import runpy

import pytest

from opconform.cli.commands.init import examples


@pytest.mark.no_cover
def test_our_kernels_conform_and_t5s_layer_rounds_early_in_bf16(capsys):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    runpy.run_path(str(examples() / "t5_activations.py"))["main"]()
    printed = capsys.readouterr().out
    assert re.findall(r"(\d+) of 32 layers", printed) == ["32"] * 5 + ["0"]
    assert "x·r is rounded to bf16 before gamma multiplies it" in printed
