import numpy as np

from opconform.clauses import add_common, arithmetic, formula
from opconform.spec import EACH_FLOAT, MATRIX, VECTOR, Arg, Op

op = Op(
    "add_row_bias_inplace",
    summary="Adds one vector to every row.",
    formula=r"y_{ij} &\leftarrow y_{ij} + bias_j",
    args=(
        Arg("y", "inout", "the rows, then the sums", MATRIX),
        Arg("bias", "in", "one term per column", VECTOR),
    ),
    reference=arithmetic.reference(np.add),
    example={"y": [[1, 256], [-0.5, 258]], "bias": [0.5, 1]},
    core=EACH_FLOAT,
)
formula.add(op, "Each y[i,j] becomes y[i,j] + bias[j].")
arithmetic.add(op, np.add)
add_common(op)
