"""A conformance suite for tensor kernels. `assert_conforms` judges one call on your own data, and
`verify` judges any kernel against its PyTorch reference."""

from opconform.errors import NotJudged
from opconform.numerics.fp_mode import default_mode

with default_mode():  # for the constants and the pools of values that are made on import
    from opconform.api.spot_check import assert_conforms
    from opconform.api.verify import verify

__all__ = ["NotJudged", "assert_conforms", "verify"]
