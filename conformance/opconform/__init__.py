"""A conformance suite for tensor kernels. `assert_conforms` judges one call on your own data."""

from opconform.api.spot_check import NotJudged, assert_conforms

__all__ = ["NotJudged", "assert_conforms"]
