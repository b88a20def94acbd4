"""Prints the time and peak memory of `assert_conforms` on an RMSNorm of ROWS × 4096 in DTYPE.

It uses only the public interface, so that `suite_speed` can run it on any checkout.
"""

import json
import sys
import time
import tracemalloc

import ml_dtypes
import numpy as np

from opconform import assert_conforms

DTYPES = {"fp32": np.float32, "bf16": ml_dtypes.bfloat16}


def main() -> None:
    rows, dtype = int(sys.argv[1]), DTYPES[sys.argv[2]]
    x = np.random.default_rng(0).standard_normal((rows, 4096), np.float32).astype(dtype)
    gamma, wide = x[0], x.astype(np.float32)
    wide /= np.sqrt(np.einsum("ij,ij->i", wide, wide)[:, None] / 4096 + np.float32(1e-6))
    y = (wide * gamma.astype(np.float32)).astype(dtype)
    start, cpu = time.perf_counter(), time.process_time()
    assert_conforms("rms_norm_forward", (x, gamma, 1e-6), y)
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}
    tracemalloc.start()
    assert_conforms("rms_norm_forward", (x, gamma, 1e-6), y)
    print(json.dumps(times | {"peak_bytes": tracemalloc.get_traced_memory()[1]}))


if __name__ == "__main__":
    main()
