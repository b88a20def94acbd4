"""Holds the contenders to an instruction set, as far as each has a switch for it."""

from typing import NamedTuple


class Isa(NamedTuple):
    environment: dict[str, str]
    unheld: dict[str, str]
    """The peers that may still use all that the CPU has, and why."""


_X86_64_V3 = "64bit cmov cx8 cx16 fxsr mmx sahf popcnt crc32 sse sse2 sse3 ssse3 sse4.1 sse4.2"
_X86_64_V3 += " avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
ISAS = {
    "native": Isa({}, {}),
    "avx2": Isa(
        {
            # Given only a name, Numba would still pass the host's features.
            "NUMBA_CPU_NAME": "x86-64-v3",
            "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in _X86_64_V3.split()),
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
            "OPENBLAS_CORETYPE": "Haswell",
            "ATEN_CPU_CAPABILITY": "avx2",
            "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",  # Or its C++ is built with -march=native.
            "ONEDNN_MAX_CPU_ISA": "AVX2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
        },
        {
            "onnxruntime": "its kernels are chosen by the CPU's features, with no switch",
            "jax": "XLA's flag holds the code that it generates, but not the kernels of YNNPACK",
        },
    ),
}
