"""The header, and shared libraries as ports."""

import ctypes
import platform
import zlib

import numpy as np
import pytest

from native import build, judged, opconform
from opconform.cli.commands.init import examples
from opconform.inputs.draw import known_call
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import BF16, E4M3, E5M2, FP16, FP32, bits_of
from opconform.ops import OPS
from opconform.ports import header
from opconform.ports.port import Port

STRICT = ("-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror")
EXAMPLE = (examples() / "c_port.c").read_text()
INCLUDE = '#include "opconform.h"\n'


def threshold(before="", name="opconform_threshold_u8", include=INCLUDE, size="int64_t"):
    return f"""{include}
        int {name}(int dtype, {size} n, const void *x, float t, signed char *y) {{
            {before}
            for (long i = 0; i < n; i++) y[i] = ((const float *)x)[i] > t;
            return 0;
        }}"""


def run(library, *options):
    return judged("run", "--port", library, "--op", "threshold_u8", *options)


def test_prototypes_take_dtypes_then_sizes_then_the_contracts_arguments():
    flat, strided = (
        " ".join(header.prototype(OPS[op]).split()) for op in ("cast", "rms_norm_strided")
    )
    assert flat == (
        "int opconform_cast( opconform_dtype src_dtype, opconform_dtype dst_dtype, int64_t n,"
        " const void *src, void *dst);"
    )
    assert strided.endswith(
        "compute, int64_t outer, int64_t inner, int64_t stride, const void *x, const void *scale,"
        " const void *bias, float eps, void *y, void *inv_rms);"
    )
    assert opconform("header").text == header.text()


def test_the_abi_number_stands_for_the_first_prototypes_and_codes():
    """The number is their checksum. If this fails, libraries that are already built would break."""
    ops = """add_row_bias_inplace axpby_inplace broadcast_mul cast clamp div_inplace modulate
        mul_inplace rms_norm_backward rms_norm_forward rms_norm_strided rms_norm_vector
        threshold_u8"""
    codes = dict(list(header.CODES.items())[:5])
    interface = [codes, header.UNSUPPORTED, *(header.prototype(OPS[op]) for op in ops.split())]
    assert zlib.crc32(repr(interface).encode()) == header.ABI == 2883746158


def test_a_status_comes_with_the_ports_own_words_from_that_call(tmp_path):
    source = "#include <stdio.h>\n" + threshold(
        'printf("n is %d\\n", (int)n); if (n > 1) return 1;'
    )
    source += 'const char *opconform_last_error(void) { return "no \\xff tile"; }'
    with Port.open(str(build(tmp_path, source))) as port:
        for row in ([0], [0, 0]):
            outcome = port.call(known_call(OPS["threshold_u8"], (FP32,), {"x": [row], "t": 0}))
        assert port.declaration.notes == []
    assert outcome.message.endswith("status 1: no \ufffd tile; it last printed: n is 2")


@pytest.mark.parametrize(("compiler", "standard"), [("gcc", "c99"), ("g++", "c++11")])
def test_the_example_builds_cleanly_and_exports_every_op(tmp_path, compiler, standard):
    flags = (f"-std={standard}", "-fvisibility=hidden", *STRICT)
    build(tmp_path, INCLUDE, "-DOPCONFORM_CUDA", *flags, compiler=compiler)
    with Port.open(str(build(tmp_path, EXAMPLE, *flags, compiler=compiler))) as port:
        assert (port.declaration.ops, port.declaration.notes) == (list(OPS), [])


@pytest.mark.no_cover
def test_the_example_passes(tmp_path):
    # Loads and stores are tested below, so past `formula` one dtype will do.
    library = build(tmp_path, EXAMPLE + "const int64_t opconform_slow = 1;")
    with Port.open(str(library)) as port:
        runner = Runner(port, Selection())
        items = [
            (clause, dtypes)
            for clause, dtypes in runner.items
            if clause.name == "formula"
            or (dtypes == clause.op.dtypes[0] and runner.property(clause, dtypes).listed)
        ]
        results = [runner.verdict(*item) for item in items]
    assert [result for result in results if result.status != "passed"] == []


@pytest.mark.parametrize("fmt", [FP16, BF16, E4M3, E5M2], ids=str)
@np.errstate(all="ignore")
def test_loads_and_stores_are_right_for_every_value_and_around_every_tie(tmp_path, fmt):
    convert = """void convert(int from, int to, int64_t n, const void *src, void *dst) {
        for (int64_t i = 0; i < n; i++) opconform_store(to, dst, i, opconform_load(from, src, i));
    }"""
    library = ctypes.CDLL(str(build(tmp_path, INCLUDE + convert)))

    def check(src, source, target):
        dst = np.empty(src.size, target.dtype)
        codes = header.CODES[source], header.CODES[target]
        library.convert(*codes, ctypes.c_int64(src.size), src.ctypes, dst.ctypes)
        right = target.array(src)
        assert np.array_equal(np.isnan(dst), np.isnan(right))
        assert np.array_equal(*(bits_of(array)[~np.isnan(right)] for array in (dst, right)))

    check(np.arange(256**fmt.size, dtype=fmt.uint).view(fmt.dtype), fmt, FP32)
    # Every tie of these formats is an FP32 whose low 12 bits are zero.
    coarse = np.arange(2**20, dtype=np.uint32) << 12
    check(np.concatenate([coarse - 1, coarse, coarse + 1]).view(np.float32), FP32, fmt)


def test_unsupported_dtypes_and_limits_are_reported(tmp_path):
    source = threshold(
        "if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;"
        "if (n % 8 || (uintptr_t)x % 32) return 1;"
    )
    limits = {"width_multiple": 8, "max_width": 64, "alignment": 32}
    source += "".join(
        f"const int64_t opconform_{k} = {v};" for k, v in (limits | {"slow": 1}).items()
    )
    found = run(build(tmp_path, source, compiler="g++"))
    assert found.code == 0, found.text
    assert found.report["declaration"].items() >= {"limits": limits, "slow": True}.items()
    statuses = {(r["dtypes"][0], r["status"]) for r in found.results if r["status"] != "not_run"}
    assert statuses == {("fp32", "passed"), ("fp16", "unsupported"), ("bf16", "unsupported")}


@pytest.mark.parametrize(
    ("status", "message"),
    [("-1", "returned status -1"), ("OPCONFORM_UNSUPPORTED", "though it takes other inputs")],
)
def test_a_status_for_some_inputs_fails(tmp_path, status, message):
    library = build(tmp_path, threshold(f"if (n == 35) return {status};"))
    found = run(library, "--dtype", "fp32")
    assert found.code == 1
    assert "sizes" in found.named("failed")
    assert message in found.text


@pytest.mark.parametrize(
    ("source", "compiler", "message"),
    [
        (INCLUDE, "gcc", "it has no op"),
        (threshold(name="threshold_u8"), "gcc", "did you mean opconform_threshold_u8?"),
        (threshold(name="opconform_treshold_u8"), "gcc", "did you mean opconform_threshold_u8?"),
        (threshold(name="opconform_binarise"), "gcc", "binarise is not an op; the ops are add_"),
        (threshold(size="int"), "g++", "opconform_threshold_u8 has C++ linkage"),
        (threshold(include="", size="long"), "gcc", "built without opconform.h"),
        (threshold(include="long opconform_abi = 1;", size="long"), "gcc", "another header"),
        (threshold("extern int absent(void); absent();"), "gcc", "undefined symbol: absent"),
        (threshold() + "const int64_t opconform_alignment = 3;", "gcc", "a power of two"),
        (INCLUDE + "void opconform_clamp(struct CUstream_st*) {}", "g++", "define OPCONFORM_CUDA"),
    ],
    ids=range(10),
)
def test_an_unusable_library_is_refused_with_the_reason(tmp_path, source, compiler, message):
    found = run(build(tmp_path, source, compiler=compiler))
    assert (found.code, found.report) == (2, None)
    assert message in found.text


@pytest.mark.parametrize(
    ("name", "message"),
    [("port.so", "does not load"), ("port.c", "build it into"), ("absent.so.1", "does not load")],
)
def test_what_is_not_a_library_is_refused(tmp_path, name, message):
    for present in ("port.so", "port.c"):
        (tmp_path / present).write_text(EXAMPLE)
    found = run(tmp_path / name if name.startswith("port") else name)
    assert found.code == 2
    assert message in found.text


def test_a_bare_versioned_name_loads_and_a_near_miss_is_noted(tmp_path, monkeypatch):
    build(tmp_path, threshold() + "void opconform_rmsnorm(void) {}", name="libm.so.6")
    monkeypatch.chdir(tmp_path)
    with Port.open("libm.so.6") as port:
        assert port.declaration.ops == ["threshold_u8"]
        (note,) = port.declaration.notes
    meant = " or ".join(f"opconform_{op}" for op in OPS if op.startswith("rms_norm"))
    assert note == f"opconform_rmsnorm is not an op; did you mean {meant}?"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86's flush-to-zero bits")
def test_flush_to_zero_holds_in_the_kernel_and_spares_its_scalars(tmp_path):
    source = """
        #include <xmmintrin.h>
        __attribute__((constructor)) static void flush(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }
    """ + threshold("y[0] = (signed char)opconform_bits(t); y[1] = t > 0; return 0;")
    call = known_call(OPS["threshold_u8"], (FP32,), {"x": [[0, 0]], "t": 5 * FP32.min_subnormal})
    with Port.open(str(build(tmp_path, source))) as port:
        assert "flush-to-zero" in port.declaration.notes[0]
        for _ in range(2):
            assert port.call(call).outputs["y"].tolist() == [[5, 0]]
