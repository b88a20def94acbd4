"""A library that never compares the shapes of its arguments."""

import numpy as np

ERROR = ValueError


class TENSOR:
    def __init__(self, array=None):
        self.array = np.empty(0, np.float32) if array is None else array


@np.errstate(all="ignore")
def mul_inplace(y, x):
    y, x = y.array, x.array
    if y.dtype != np.float32 or x.dtype != np.float32:
        raise ERROR("mul_inplace: y and x must be FP32")
    y *= np.resize(x, y.shape)
