"""Ports with one fault each, which must fail, and unusual but legal ports, which must pass.

They are written from the contract alone and share no code with the suite or with `refops`.
"""

from . import legal_block, legal_edges, legal_kernels  # noqa: F401 (they add their ports to LEGAL)
from .faults import FAULTS, Fault
from .legal import LEGAL, Legal
from .legal_claims import CLAIMING

LEGAL += CLAIMING

__all__ = ["FAULTS", "LEGAL", "Fault", "Legal"]
