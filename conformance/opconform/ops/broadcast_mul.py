import numpy as np

from opconform.clauses import arithmetic
from opconform.spec import MATRIX, VECTOR, Arg, Op

op = Op(
    "broadcast_mul",
    lambda x, v: x * v,
    [
        Arg("x", "in", "the rows", MATRIX),
        Arg("v", "in", "one factor per column", VECTOR),
        Arg("y", "out", "the products", MATRIX),
    ],
    summary="Multiplies every row by one vector, as an AdaLN gate does.",
    sentence="y[i,j] is x[i,j] · v[j].",
    exact=True,
    example={"x": [[1, 2], [3, 3.140625]], "v": [-0.5, 3.140625]},
    aliases=("y", "x"),
)
arithmetic.add(op, np.multiply)
