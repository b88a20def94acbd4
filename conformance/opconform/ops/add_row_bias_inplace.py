import numpy as np

from opconform.clauses import arithmetic
from opconform.spec import EACH_FLOAT, MATRIX, VECTOR, Arg, Op

op = Op(
    "add_row_bias_inplace",
    lambda y, bias: y + bias,
    [
        Arg("y", "inout", "the rows, then the sums", MATRIX),
        Arg("bias", "in", "one term per column", VECTOR),
    ],
    summary="Adds one vector to every row.",
    sentence="Each y[i,j] becomes y[i,j] + bias[j].",
    exact=True,
    example={"y": [[1, 256], [-0.5, 258]], "bias": [0.5, 1]},
    core=EACH_FLOAT,
)
arithmetic.add(op, np.add)
