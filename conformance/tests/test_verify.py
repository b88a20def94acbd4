"""What `verify` draws, what it reports, and what it refuses."""

import copy
import re
import subprocess
import sys
import textwrap
from functools import partial

import pytest

from opconform import NotJudged, verify
from opconform.errors import UsageError

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def repeatable():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def rms_norm(x, w, eps=1e-6):
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def fused(x, w, eps=1e-6):
    return (x.double() / (x.double().square().mean(-1, True) + eps).sqrt() * w).to(x.dtype)


def softmax(x):
    return x.softmax(-1)


def rows(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype), torch.randn(shape[-1]).to(dtype)


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        verify(*args, **options)
    assert not isinstance(caught.value, NotJudged), caught.value
    return str(caught.value)


def clause_of(text):
    return re.match(r"FAILED \w+\.(\w+) ", text)[1]


def test_a_pass_reports_each_clause_and_the_bounds_width():
    report = verify(fused, rms_norm, *rows(4, 64), skip="masked")
    status = {result.clause.partition(".")[2]: result.status for result in report.results}
    assert status.pop("masked") == "not_run"
    assert set(status.values()) == {"passed"}
    assert {"example", "scaled", "offset", "sparse", "tied", "constant", "state"} < set(status)
    # One rounding to BF16 may come before the product.
    assert 2.0**-11 < report.widths["out"].example < 2.0**-8
    assert "Relative bound on out: ±0.00" in str(report)
    assert "rms_norm.masked: skipped." in str(report)


def unstable(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def partial_maximum(columns, x):
    return unstable(x - x[:, columns].amax(-1, keepdim=True))


def online(x):
    """It gives NaN for a row whose first tile is masked."""
    first = x[:, :8].amax(-1, keepdim=True)
    total = (x[:, :8] - first).exp().sum(-1, keepdim=True)
    top = x.amax(-1, keepdim=True)
    total = total * (first - top).exp() + (x[:, 8:] - top).exp().sum(-1, keepdim=True)
    return (x - top).exp() / total


def one_pass(x):
    return (x - x.mean(-1, True)) * ((x * x).mean(-1, True) - x.mean(-1, True) ** 2 + 1e-5).rsqrt()


@pytest.mark.parametrize(
    ("clause", "kernel", "reference"),
    [
        ("example", torch.zeros_like, softmax),
        ("scaled", unstable, softmax),
        ("outliers", partial(partial_maximum, slice(32)), softmax),
        ("outliers", partial(partial_maximum, slice(1, None)), softmax),
        ("outliers", lambda x: partial_maximum(slice(4), x.T).T, lambda x: x.softmax(0)),
        ("masked", online, softmax),
        ("offset", one_pass, lambda x: functional.layer_norm(x, x.shape[1:])),
        ("tied", lambda x: 39 - x.flip(-1).argmax(-1), lambda x: x.argmax(-1)),
        ("thresholds", lambda x: x * (x * 4 >= 1.3), lambda x: x * (x * 4 > 1.3)),
        ("thresholds", lambda x: (x + 0.5).floor(), torch.round),
        ("constant", lambda x: x / x.norm(dim=1, keepdim=True), functional.normalize),
    ],
)
def test_each_kind_of_input_finds_its_fault(clause, kernel, reference):
    x = torch.randn(6, 40)
    assert clause_of(failure(kernel, reference, x, only=clause)) == clause
    if clause != "example":
        verify(kernel, reference, x, only="example")


def test_sparse_inputs_show_tf32_which_a_long_dense_sum_hides():
    def cut(a, b):
        return (a.view(torch.int32) & -8192).view(torch.float32) @ b

    a, b = torch.randn(4, 2048), torch.randn(2048, 4)
    assert clause_of(failure(cut, torch.mm, a, b)) == "sparse"
    verify(cut, torch.mm, a, b, tf32=True, only="sparse")


def test_zeros_fail_as_a_softmax_that_is_within_any_tolerance_of_them():
    x = torch.rand(1, 2**15)
    assert torch.allclose(softmax(x), torch.zeros_like(x), 1e-4, 1e-4)
    assert "= 0 (0x00000000); allowed" in failure(torch.zeros_like, softmax, x)


def reproduced(text, kernel, reference, **example):
    code = textwrap.dedent(text.partition("To reproduce it:\n")[2])
    with pytest.raises(AssertionError, match="FAILED") as caught:
        exec(
            code,
            {"torch": torch, "verify": verify, "kernel": kernel, "reference": reference} | example,
        )
    assert str(caught.value).splitlines()[3] == text.splitlines()[3] or "only='example'" in code
    return code


def test_a_failure_is_shrunk_and_its_snippet_reproduces_it():
    kernel = partial(fused, eps=1e-5)
    text = failure(kernel, rms_norm, *rows(8, 64))
    code = reproduced(text, kernel, rms_norm)
    assert "x = torch.zeros((8, 64), dtype=torch.bfloat16)" in code
    assert re.search(r"x\[\d:\d, \d+:\d+\] = torch.tensor\(\[\[[^,]+\]\]", code)
    text = failure(
        kernel, rms_norm, *rows(8, 64, dtype=torch.float32), axes={"x": "rows D", "w": "D"}
    )
    assert re.search(r"x = \[\[[^,]+\]\] +w = \[1\]\n  out\[0,0\] = .* allowed", text)
    reproduced(text, kernel, rms_norm)


def test_inputs_that_cannot_be_written_out_are_drawn_again():
    def kernel(x):
        return x + (x.abs().min() > 100)

    x, ranges = torch.randn(20, 20), {"x": (-torch.inf, torch.inf)}
    text = failure(kernel, lambda x: x + 0, x.T, seed=3, ranges=ranges)
    assert "seed=3, only='scaled'" in reproduced(text, kernel, lambda x: x + 0, x=x.T)


def test_named_axes_vary_and_listed_sizes_limit_them():
    def whole_tiles(x, w):
        return fused(x, w) * (torch.arange(len(w)) < len(w) // 16 * 16)

    example, axes = rows(4, 64), {"x": ("_", "D"), "w": "D"}
    assert clause_of(failure(whole_tiles, rms_norm, *example, axes=axes, only="sizes")) == "sizes"
    report = verify(whole_tiles, rms_norm, *example, axes=axes, sizes={"D": [16, 48]}, only="sizes")
    assert report.calls == 2


def test_indices_stay_within_an_axis_that_gets_shorter():
    seen = []

    def kernel(x, target):
        seen.append((x.shape[1], int(target.max())))
        return (x.logsumexp(1) - x.gather(1, target[:, None])[:, 0]).mean()

    def reference(x, target):
        return functional.cross_entropy(x, target)

    axes, example = (
        {"x": "rows V", "target": "rows"},
        (torch.randn(4, 50), torch.tensor([49, 3, 3, 20])),
    )
    report = verify(kernel, reference, *example, axes=axes, backward=True, only="sizes offset")
    assert report.left_out == 0
    assert all(most < size for size, most in seen)
    assert {1, 49, 51, 4099} < {size for size, _ in seen}


def test_integers_and_masks_keep_what_their_example_shows():
    calls = []

    def reference(x, order, offsets, labels, mask, free, one):
        return x[order] + (offsets + labels + free + one) * mask

    def kernel(*args):
        calls.append([each.tolist() for each in args[1:6]])
        return reference(*args)

    integers = torch.tensor([[2, 0, 3, 1], [0, 2, 2, 9], [7, 7, 5, 5]])
    mask, free = torch.ones(4, 4).tril().bool(), torch.zeros(4, dtype=torch.uint8)
    verify(
        kernel,
        reference,
        torch.randn(4),
        *integers,
        mask,
        free,
        torch.tensor(1),
        ranges={"free": (0, 200)},
    )
    orders, offsets, labels, masks, free = zip(*calls, strict=True)
    assert {tuple(sorted(order)) for order in orders} == {(0, 1, 2, 3)}
    assert {tuple(each) for each in offsets} == {(0, 2, 2, 9)}
    assert {label for each in labels for label in each} == {5, 7}
    assert all(any(row) for each in masks for row in each)
    assert max(map(max, free)) == 200
    assert all(len({str(each) for each in drawn}) > 5 for drawn in (orders, labels, masks))


def test_a_range_or_a_fixed_argument_spares_a_kernel_what_it_does_not_take():
    def reference(x, scale):
        return (x * scale).amax(-1)

    def kernel(x, scale):
        return x.amax(-1) * scale

    example = torch.randn(3, 9), torch.tensor(0.5)
    failure(kernel, reference, *example)
    verify(kernel, reference, *example, ranges={"scale": (0.1, 2)})
    verify(kernel, reference, *example, fixed="scale")


def test_singular_inputs_are_left_out_and_counted():
    def reference(x):
        return x.log().sum(-1)

    report = verify(
        lambda x: x.double().log().sum(-1).float().nan_to_num(), reference, torch.rand(3, 30)
    )
    assert 3 < report.left_out < report.calls / 2
    assert "left out, since the reference overflows or is singular there" in str(report)


def test_a_python_float_varies_unless_it_is_fixed_or_refused():
    def insists(x, w, eps):
        assert eps == 1e-6
        return fused(x, w)

    example, options = rows(4, 16), {"kwargs": {"eps": 1e-6}, "only": "example scalars"}
    text = failure(lambda x, w, eps: fused(x, w), rms_norm, *example, **options)
    assert clause_of(text) == "scalars"
    assert "kwargs={'eps': 7.5e-07}" in text
    verify(lambda x, w, eps: fused(x, w), rms_norm, *example, **options, fixed="eps")
    assert verify(insists, rms_norm, *example, **options).left_out == 1


def test_state_between_calls_fails():
    results, total = {}, torch.zeros(())

    def cached(x):
        return results.setdefault(id(x), (x, softmax(x)))[1]

    def spoilt_once(x):
        return softmax(x) + (total.add_(1) == 1)

    text = failure(cached, softmax, torch.randn(3, 9))
    assert clause_of(text) == "state"
    assert "look for state kept between calls" in text
    assert "The same input then passed" in failure(spoilt_once, softmax, torch.randn(3, 9))


def test_inputs_stay_as_they_are_unless_the_reference_writes_to_them():
    def add_norm(x, residual):
        return softmax(residual.add_(x))

    def plain(x, residual):
        return softmax(x + residual)

    example = torch.randn(3, 9), torch.randn(3, 9)
    before = copy.deepcopy(example)
    text = failure(add_norm, plain, *example)
    assert (clause_of(text), "the kernel changed its input residual" in text) == ("unchanged", True)
    text = failure(plain, add_norm, *example)
    assert (clause_of(text), "residual_after[" in text) == ("in_place", True)
    verify(add_norm, plain, *example, skip="unchanged", only="example")
    verify(plain, add_norm, *example, skip="in_place", only="example")
    assert (
        "residual_after"
        in verify(add_norm, add_norm, *example, backward=True, only="example").widths
    )
    torch.testing.assert_close(example, before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: x.double(), "returned torch.float64 [2x3] as out, not torch.float32 [2x3]"),
        (lambda x: x[:1], "returned torch.float32 [1x3] as out"),
        (lambda x: (x, x), "returned 2 results, and the reference returns 1"),
        (lambda x: x.numpy(), "returned a ndarray as out, not a tensor"),
        (lambda x: 1 / 0, "the kernel raised ZeroDivisionError: division by zero (test_verify.py"),
    ],
)
def test_a_result_of_the_wrong_kind_fails(kernel, words):
    assert words in failure(kernel, torch.relu, torch.randn(2, 3))


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (
            lambda y: (y, None),
            lambda y: (None, y),
            "(None, tensor), and the reference (tensor, None)",
        ),
        (lambda y: y, lambda y: [None, y], "(None, tensor), and the reference (tensor)"),
        (lambda y: (y, None, y), lambda y: (y, y, None), "(tensor, tensor, None), and"),
        (lambda y: {"a": y, "b": None}, lambda y: {"b": y}, "at ['b'], and the reference at ['a']"),
        (lambda y: [{"a": y, "b": -y}], lambda y: [{"b": y, "a": -y}], "out0[0"),
    ],
)
def test_a_result_in_the_wrong_place_fails(right, wrong, words):
    assert words in failure(lambda x: wrong(x.relu()), lambda x: right(x.relu()), torch.rand(3))


def test_a_kernel_may_order_its_keys_otherwise_and_add_a_last_none():
    def reference(x):
        return x + 1, {"a": x * 2, "b": {"c": -x, "d": x}}

    def kernel(x):
        return x + 1, {"b": {"d": x, "c": -x}, "a": x * 2}, None

    assert len(verify(kernel, reference, torch.rand(3), only="example").widths) == 4


def test_strides_and_nested_arguments_reach_the_kernel():
    def reference(out, pair, mode):
        return {"sum": out + pair[0], "none": None, "larger": out > pair[1]}

    def kernel(out, pair, mode):
        assert (out.stride(), mode) == ((1, 8), "mode")
        return out + pair[0], out > pair[1]

    x = torch.randn(4, 8)[:, :3].T
    with torch.inference_mode():
        report = verify(kernel, reference, x, (x[0].expand(3, 4), x[1]), "mode")
    assert list(report.widths) == ["_out0", "_out1"]


class Norm(nn.Module):
    def __init__(self, name="weight", reads=True):
        super().__init__()
        self.name, self.reads = name, reads
        self.register_parameter(name, nn.Parameter(torch.ones(16)))

    def forward(self, x):
        return rms_norm(x, getattr(self, self.name) if self.reads else 1)


def test_a_kernel_that_ignores_a_weight_of_ones_fails_and_the_weights_come_back():
    reference, x = Norm(), torch.randn(3, 16)
    verify(Norm("gain"), reference, x, backward=True)
    kernel = Norm("gain", reads=False)
    text = failure(kernel, reference, x)
    assert "The kernel's results do not change with weight" in text
    assert (kernel.gain == 1).all() and (reference.weight == 1).all()
    verify(kernel, reference, x, fixed="weight", only="formula")
    assert 'kernel.get_parameter("gain")' in reproduced(text, kernel, reference, x=x)


def test_parameters_of_which_the_kernel_has_a_copy_keep_their_values():
    reference, x = nn.Linear(16, 4), torch.randn(3, 16)
    weight = reference.weight.detach().T.clone()
    report = verify(lambda x: x @ weight + reference.bias, lambda x: reference(x), x, backward=True)
    assert report.notes == [
        "Kept at their values, since the kernel's results do not change with them: parameter1."
    ]
    assert list(report.widths) == ["out", "x.grad", "parameter2.grad"]
    assert "weight, bias and the reference's hold different values" in failure(
        nn.Linear(16, 4), reference, x
    )


def test_running_statistics_are_drawn_and_put_back():
    class Folded(nn.BatchNorm1d):
        def forward(self, x):
            return x * self.weight / (1 + self.eps) ** 0.5 + self.bias

    training, x = nn.BatchNorm1d(4), torch.randn(9, 4)
    assert "do not change with running_" in failure(Folded(4), nn.BatchNorm1d(4).eval(), x)
    for reference in (training, lambda x: training(x)):
        verify(training, reference, x, only="formula")
        assert not training.running_mean.any() and not training.num_batches_tracked


class Backward(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w, keep):
        context.saved = x, w, keep
        return fused(x, w)

    @staticmethod
    def backward(context, gradient):
        x, w, keep = context.saved
        h, g = x.float(), gradient.float()
        r = (h.square().mean(-1, True) + 1e-6).rsqrt()
        dx = r * (g * w - h * r * (g * w * h * r).mean(-1, True) * (keep or 1))
        return dx.to(x.dtype), (g * h * r).sum(0).to(w.dtype) if keep else None, None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_gradients_are_judged_against_the_traced_backward(dtype):
    def kernel(keep):
        return lambda x, w: Backward.apply(x, w, keep)

    x, w = rows(5, 32, dtype=dtype)
    assert list(verify(kernel(1), rms_norm, x, w, backward=True).widths) == [
        "out",
        "x.grad",
        "w.grad",
    ]
    assert "x.grad[" in failure(kernel(31 / 32), rms_norm, x, w, backward=True)
    assert "gave no w.grad" in failure(kernel(0), rms_norm, x, w, backward=True)
    verify(kernel(0), rms_norm, x.requires_grad_(), w, backward=True, only="example")


def test_a_large_call_is_made_of_a_few_rows_and_every_element_is_judged(monkeypatch):
    from opconform.numerics.array_bounds import ArrayBounds

    def wrong_once(x, w):
        y = fused(x, w)
        y[150, 7] *= 1 + (x.abs().max() > 100)
        return y

    sizes, argument = [], ArrayBounds.argument
    monkeypatch.setattr(
        ArrayBounds, "argument", lambda self, x: sizes.append(x.size) or argument(self, x)
    )
    monkeypatch.setattr(ArrayBounds, "constant", lambda self, x: argument(self, x))
    x, w = rows(200, 200)
    assert verify(fused, rms_norm, x, w).calls > 40
    assert sizes.count(x.numel()) == 2
    assert "out[150,7]" in failure(wrong_once, rms_norm, x, w)


def test_rows_that_depend_on_each_other_are_not_repeated():
    def centred(x):
        return x - x.mean(0)

    x = torch.randn(2200, 15)
    assert verify(centred, centred, x, only="constant").left_out == 0
    failure(lambda x: x - x.unique(dim=0).mean(0), centred, x, only="tied")


def test_python_may_branch_on_a_value():
    def reference(x, count):
        return x[: count.tolist()] * (2 if x.max() > 100 else 3)

    x, count = torch.randn(5), torch.tensor(3)
    verify(reference, reference, x, count)
    assert clause_of(failure(lambda x, count: x[:3] * 3, reference, x, count)) == "thresholds"


def test_a_kernel_as_far_off_as_pytorch_passes_and_a_worse_one_fails():
    def reference(x):
        return x.prod(0)  # which rounds each partial product to BF16 on the CPU

    x = torch.randn(6, 30).bfloat16()
    assert "PyTorch's own result leaves the bound" in str(verify(reference, reference, x))
    failure(lambda x: x[1:].prod(0), reference, x)


def through_numpy(x):
    return torch.from_numpy(x.numpy() * 2)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (
            lambda x: x.lgamma() + 1,
            r"aten.lgamma, at test_verify.py, line \d+: .*x.lgamma\(\) \+ 1",
        ),
        (lambda x: torch.fft.rfft(x).abs(), "aten._fft_r2c|aten.abs"),
        (lambda x: functional.dropout(x), "aten.bernoulli_ .it draws random numbers"),
        (lambda x: x + torch.rand_like(x), "aten.rand_like .it draws random numbers"),
        (lambda x: x.view(torch.int32) >> 1, "a view of torch.float32 as torch.int32"),
        (lambda x: x / x.sum().item(), "a tensor's value in Python, at test_verify.py"),
        (through_numpy, "Tensor.numpy, at test_verify.py"),
        (lambda x: x.to_sparse().mm(x.T), "sparse"),
        (lambda x: x.scatter_reduce(0, x.long() * 0, x, "prod"), "with reduce='prod'"),
        (lambda x: x.double(), "out is torch.float64"),
        (lambda x: 3, "returns a int as out"),
        (lambda x: x[:0], "no element to judge"),
        (torch.empty_like, "no element of out was judged"),
        (lambda x: (x + 2**22) - 2**22, "could be off by more than a quarter"),
    ],
)
def test_what_cannot_be_judged_is_no_pass(reference, words):
    with pytest.raises(NotJudged, match=words):
        verify(reference, reference, torch.rand(2, 8), ranges={}, only="example")


def test_a_bound_that_is_narrow_only_where_the_formula_has_no_effect_is_no_pass():
    def reference(x):
        return x + ((x.tanh() + 2**23) - 2**23)

    with pytest.raises(NotJudged, match="a pass would mean nothing"):
        verify(torch.clone, reference, torch.randn(4, 8))


def test_an_op_whose_result_is_not_used_need_not_be_traced():
    verify(torch.relu, lambda x: (x.lgamma(), x.relu())[1], torch.randn(4), only="example")


def test_a_long_dense_sum_needs_its_depth():
    x = torch.rand(2**18 + 9)
    with pytest.raises(NotJudged, match="no depth is given"):
        verify(torch.sum, torch.sum, x, only="example")
    assert verify(torch.sum, torch.sum, x, only="example", depth=100).widths["out"].example < 1e-5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"skip": "ofset"}, r"ofset.; did you mean offset\?$"),
        ({"ranges": {"y": (0, 1)}}, "argument 'y'"),
        ({"ranges": {"x": (1, 0)}}, r"must be \(least, greatest\)"),
        ({"ranges": {"x": (5, 6)}}, "the example's x lies outside its range"),
        ({"ranges": [(0, 1)]}, "ranges must be a dict"),
        ({"axes": {"x": "D"}}, "x has 2 axes, and 1 names"),
        ({"axes": {"x": "D D"}}, "the axis D is both 3 and 16"),
        ({"axes": {"weight": "D"}}, "weight is a parameter"),
        ({"sizes": {"D": [1]}}, "'D', which is not in axes"),
        ({"axes": {"x": "n _"}, "sizes": {"n": [0]}}, "must be positive integers"),
        ({"seed": -1}, "seed must be"),
        ({"kwargs": {"strange": 1}}, "the reference raised TypeError"),
    ],
)
def test_a_wrong_option_is_an_error(options, words):
    with pytest.raises(UsageError, match=words):
        verify(Norm(), Norm(), torch.randn(3, 16), **options)


def test_a_wrong_example_is_an_error():
    with pytest.raises(UsageError, match="the kernel, the reference, and then"):
        verify(softmax, torch.randn(3))
    with pytest.raises(UsageError, match="at least one tensor"):
        verify(softmax, softmax, [1.0])
    with pytest.raises(NotJudged, match="x is not a dense tensor"):
        verify(softmax, softmax, torch.empty(3, device="meta"))
    with pytest.raises(NotJudged, match="no gradient to judge"):
        verify(torch.argmax, torch.argmax, torch.randn(3), backward=True)


def test_an_example_past_the_limit_is_refused_before_it_is_read():
    with pytest.raises(UsageError, match=r"x is 1048576x1048576, .*: 16x1048576 would do"):
        verify(softmax, softmax, torch.zeros(1).expand(2**20, 2**20))
    for reference in (torch.mm, torch.add):
        with pytest.raises(UsageError, match=r"the result of aten\.\w+ is 131072x131072"):
            verify(reference, reference, torch.zeros(2**17, 1), torch.zeros(1, 2**17))


def test_pytorch_is_optional():
    code = "import sys, opconform; assert 'torch' not in sys.modules; sys.modules['torch'] = None;"
    code += "opconform.verify(abs, abs, 1)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith("verify needs PyTorch: pip install torch\n")


def test_a_dict_may_leave_out_any_of_its_nones():
    verify(
        lambda x: {"b": None, "out": x * 2},
        lambda x: {"a": None, "b": None, "out": x * 2},
        torch.randn(4, 8),
        only=["example"],
    )
