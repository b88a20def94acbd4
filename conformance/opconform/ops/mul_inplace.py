import numpy as np

from opconform.clauses import arithmetic
from opconform.spec import MATRIX, Arg, Op

op = Op(
    "mul_inplace",
    lambda y, x: y * x,
    [
        Arg("y", "inout", "one factor, then the product", MATRIX),
        Arg("x", "in", "the other factor", MATRIX),
    ],
    summary="Multiplies y by x, element by element.",
    sentence="Each y becomes y · x.",
    exact=True,
    example={"y": [[1.5, -0.0, 3.140625]], "x": [[2, 5, 3.140625]]},
    flat=True,
    aliases=("y", "x"),
)
arithmetic.add(op, np.multiply)
