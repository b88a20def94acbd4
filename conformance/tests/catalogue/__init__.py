"""Ports with one fault each, which must fail, and unusual but legal ports, which must pass.

They are written from the contract alone and share no code with the suite or with `refops`.
"""

from .faults import FAULTS, Fault
from .legal import LEGAL, Legal

__all__ = ["FAULTS", "LEGAL", "Fault", "Legal"]
