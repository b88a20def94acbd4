import numpy as np

from opconform.clauses import add_common, arithmetic, formula
from opconform.spec import MATRIX, Arg, Op

op = Op(
    "mul_inplace",
    summary="Multiplies y by x, element by element.",
    formula=r"y &\leftarrow y \cdot x",
    args=(
        Arg("y", "inout", "one factor, then the product", MATRIX),
        Arg("x", "in", "the other factor", MATRIX),
    ),
    reference=arithmetic.reference(np.multiply),
    example={"y": [[1.5, -0.0, 3.140625]], "x": [[2, 5, 3.140625]]},
    flat=True,
    may_alias=True,
)
formula.add(op, "Each y becomes y · x.")
arithmetic.add(op, np.multiply)
add_common(op)
