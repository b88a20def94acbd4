import numpy as np

from opconform.clauses import add_common, arithmetic, formula
from opconform.spec import MATRIX, VECTOR, Arg, Op

op = Op(
    "broadcast_mul",
    summary="Multiplies every row by one vector, as an AdaLN gate does.",
    formula=r"y_{ij} &= x_{ij} \cdot v_j",
    args=(
        Arg("x", "in", "the rows", MATRIX),
        Arg("v", "in", "one factor per column", VECTOR),
        Arg("y", "out", "the products", MATRIX),
    ),
    reference=arithmetic.reference(np.multiply),
    example={"x": [[1, 2], [3, 3.140625]], "v": [-0.5, 3.140625]},
    may_alias=True,
)
formula.add(op, "y[i,j] is x[i,j] · v[j].")
arithmetic.add(op, np.multiply)
add_common(op)
