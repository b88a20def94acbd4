"""Times refops against its peers: `PYTHONPATH=tools python -m bench`. Needs Linux.

**Cells.** A cell is an op, a dtype and a shape. `cast` goes FP32 → BF16, BF16 → FP16 and
FP16 → FP32, and `quantize_fp8` to E4M3. `rms_norm_vector` takes the shape's elements as one vector.
`rms_norm_strided` has a bias, writes inv_rms, computes in FP32, and has further shapes with a
stride above 1. `rope` interleaves where it turns only a part of each head. `linear` has a bias, and
`attention` is causal, with grouped heads and no mask. A shape gives the op's sizes in the order of
its C prototype.

**Groups.** The targets are for three groups of ops, which `--group` selects. The *products* are
`linear` and `attention`; up to four tokens count as decoding. The *row ops* are the softmaxes,
`layer_norm`, `add_rms_norm`, the activations, `rope` and `quantize_fp8`. The rest are *basic*.

**Contenders.** refops is called through its public functions, checks included. The peers are NumPy,
PyTorch eager, `torch.compile` (compiled for the cell's very shape), ONNX Runtime and JAX. Each gets
preallocated outputs, by `out=`, I/O binding or donation, and need not round as the contract does.
Where a peer has several ways to write an op, each is tried and the fastest is timed. A peer may
pack `linear`'s weights and make a causal mask before it is timed, and take the heads of a group as
one; refops prepares nothing. All get the same cores, though NumPy uses one outside BLAS; `taskset`
chooses them. All run with a malloc that keeps freed memory and asks for huge pages, so a peer's
temporaries cost it no page faults. The peers' OpenMP threads are pinned.

**Instruction sets.** `--isa avx2` holds Numba, NumPy, OpenBLAS, PyTorch, Inductor's compiler,
oneDNN, MKL and XLA's own code to AVX2, each by its environment variable. ONNX Runtime has none, nor
have the YNNPACK kernels that XLA calls, so the targets are given with and without those two peers.
MKL's works only on Intel's CPUs, and the C library's `memcpy` is not held.

**Check.** Before a way is timed, its outputs on poisoned buffers are compared with the NumPy
example port's, at both ends and at 32,768 random places. Each must lie within max(4·ε,
2⁻⁹)·(|expected| + the output's RMS), with ε that of the least precise dtype in the cell; FP8 gets
1·ε, and any output one subnormal step more. That admits a peer's own rounding and not a wrong
formula. A peer with no way that runs and passes is recorded with the reason. If refops fails, the
run stops.

**Timing.** Each contender has its own process, which is stopped while another is timed, so it may
spin while it runs and takes no CPU while it waits. The contenders take turns over 5 rounds. A turn
times batches of calls for 10 ms, and a time is the best batch's mean. A peer that takes over 20 ms
and four times as long as the best peer sits out the later rounds. JAX is waited for after each
call. In-place ops are timed on operands that keep their values finite and normal however often they
repeat. On a GPU, a batch ends when the device is done; that path has not yet run on one.

**Ceiling.** The fastest of a threaded `memcpy`, a threaded loop and a one-thread copy, or on a GPU
a device-to-device copy. It moves as many bytes as the op, each array counted once each way.
An op that works in place or mostly reads can beat it. `rms_norm_vector` must read x twice, so it
cannot reach it once x outgrows the cache.

**Probes**, of refops alone. All but the first use BF16, or the last dtype selected.
For `linear` and `attention` the sizes are those of the weights or the keys, against one token.

- *front*: a whole public call at 1 × 16, its kernel included, in the worst dtype;
- *first call*: importing refops and calling the op at 128 × 4096, in a new process that has
  imported NumPy, with Numba's cache warm;
- *extra memory*: the rise in peak resident memory over a call at 8192 × 4096, in a new process
  with the default malloc, after a call on half as many rows. The target is 8 FP32 rows per thread;
- *growth*: the time at 81,920 × 4096 over that at 8192 × 4096, where 10 is linear;
- on a GPU, only *host synchronisation*: whether the op waits for work queued before it.
"""
