"""Each rule of the tracer admits PyTorch's own kernel and the exact result, and little else."""

import copy

import pytest

from opconform import NotJudged, verify

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
tree_map_only = torch.utils._pytree.tree_map_only
torch.manual_seed(0)

X, Y, IMAGE = torch.randn(4, 19), torch.randn(4, 19), torch.randn(2, 4, 5, 7)
SHARE, ROW = torch.rand(4, 19) * 0.9 + 0.05, torch.randn(19)
INDEX, CLASS = torch.randint(19, (4, 11)), torch.tensor([3, 18, -100, 3])
HEADS = [torch.randn(1, 2, 9, 8) for _ in range(3)]


def each(owner, names):
    """One reference with an output for each function."""
    return lambda *args: [getattr(owner, name)(*args) for name in names.split()]


def written_in_parts(x, y):
    out = torch.empty_like(x)
    out[:, :10], out[:, 10:] = x[:, 5:15] * 2, 0.5
    out[1:].add_(y[:-1])
    out.t()[3].mul_(3)
    torch.mul(x[0], y[0], out=out[2])
    out[out < 0] = 0
    return out.unsqueeze_(0)


def recurrence(x, y):
    out = torch.zeros_like(x)
    for at in range(1, 7):
        out[:, at] = x[:, at].sigmoid() * out[:, at - 1] + y[:, at]
    return out[:, 1:7]


def softmax_by_hand(x):
    powers = ((x := x * 1.5) - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def quantised(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-6)
    steps = (x / scale * 127).round().to(torch.int8)
    return steps, (x / scale * 448).to(torch.float8_e4m3fn).to(x.dtype), steps.clamp(0, 9) * x


DIFFERENTIABLE = {
    "roots and logarithms": (each(torch, "sqrt rsqrt log log2 log10 log1p reciprocal"), SHARE),
    "exponentials": (each(torch, "exp exp2 expm1 tanh erf erfc sigmoid sinh cosh"), X),
    "angles": (each(torch, "sin cos tan asin acos atan asinh atanh logit"), SHARE),
    "activations": (each(F, "silu gelu softplus mish logsigmoid elu selu celu leaky_relu"), X),
    "pieces": (each(F, "relu hardtanh hardswish hardsigmoid hardshrink softshrink softsign"), X),
    "numbers": (lambda x: (x + 0.1, x * 0.1, x / 0.3, 0.3 / x, 0.3 - x, x.clamp(-0.3, 0.7)), X),
    "powers": (lambda x, s: (x**3, x**4, x**-2, s**1.7, s**-0.5, 2.3**x, s**x), X, SHARE),
    "pairs": (each(torch, "sub div maximum minimum atan2 hypot logaddexp"), X, Y),
    "losses": (each(F, "mse_loss l1_loss smooth_l1_loss huber_loss cosine_similarity"), X, Y),
    "sums": (lambda x: (x.sum(), x.mean(0), x.cumsum(1), x - x.sum(1, True) / 19, x.var(1)), X),
    "norms": (lambda x: [x.norm(order, 1) for order in (1, 2, 3, torch.inf)], X),
    "maxima": (lambda x: (x.amin(1), *x.max(0), *x.topk(3), *x.sort(0), x.logsumexp(1)), X),
    "softmax": (lambda x: (x.softmax(1), x.softmax(0), x.log_softmax(1), softmax_by_hand(x)), X),
    "cross entropy": (lambda x, c: F.cross_entropy(x, c, reduction="none"), X, CLASS),
    "binary cross entropy": (lambda s: F.binary_cross_entropy(s, s.detach().flip(0)), SHARE),
    "layer norm": (nn.LayerNorm(19), X),
    "group norm": (nn.GroupNorm(2, 4), IMAGE),
    "batch norm": (nn.BatchNorm2d(4), IMAGE),
    "products": (lambda x, y, r: (x @ y.T, x @ r, r @ r, x[None].mT @ y), X, Y, ROW),
    "biased": (lambda x, y: torch.addmm(x[:, :4], x, y.T, beta=0.3, alpha=0.7), X, Y),
    "convolution": (nn.Conv2d(4, 6, 3, 2, 1, groups=2, padding_mode="reflect"), IMAGE),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1, (1, 2), True, True), IMAGE),
    "average pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "adaptive pools": (lambda x: (F.adaptive_avg_pool2d(x, 3), F.adaptive_max_pool2d(x, 3)), IMAGE),
    "moves": (lambda x, y: F.pad(torch.cat([x, y.flip(0)]).tril(9), (1, -2), value=0.3), X, Y),
    "nearest": (lambda x: F.interpolate(x, scale_factor=2), IMAGE),
    "reads": (lambda x, i: (x.gather(1, i), x[:, i[0]], F.embedding(i, x.T), x[i % 4]), X, INDEX),
    "adds": (
        lambda x, i: (x.scatter_add(1, i, x[:, :11]), x.index_add(1, i[0], x[:, :11])),
        X,
        INDEX,
    ),
    "writes": (
        lambda x, i: (x.scatter(1, i[:, :1], 2.5), x.index_put((i[0, :1] % 4,), x[0])),
        X,
        INDEX,
    ),
    "attention": (lambda *heads: F.scaled_dot_product_attention(*heads, is_causal=True), *HEADS),
}
FORWARD = {
    "steps": (lambda x: [f(x * 3) for f in (torch.floor, torch.ceil, torch.round, torch.frac)], X),
    "remainders": (each(torch, "remainder fmod copysign"), X, Y),
    "truths": (each(torch, "gt le eq ne logical_and logical_or logical_xor"), X.relu(), Y.relu()),
    "counts": (lambda x: ((x > 1).any(1), ~(x > -2).all(0) & (x[0] > 0), (x > 0).sum(1)), X),
    "classes": (lambda x: (x.isnan(), x.isinf(), x.nan_to_num(), x.argmin(), x.median(1)[0]), X),
    "running": (lambda s: (s.cumprod(1)[:, :6], s.cummax(1)[0], s.cummin(0)[0]), SHARE),
    "running logsumexp": (lambda x: x[:, :9].logcumsumexp(1), X),
    "weighted loss": (lambda x, c, s: F.nll_loss(x, c, s[0], reduction="sum"), X, CLASS, SHARE),
    "scatter maxima": (
        lambda x, i: x.scatter_reduce(1, i, x, "amin", include_self=False),
        X,
        INDEX,
    ),
    "by a mask": (lambda x, y: (x[y > 0], x.masked_scatter(y > 0, y), (y > 0).nonzero()), X, Y),
    "made": (lambda x: x * torch.arange(0, 1.9, 0.1)[:19].to(x.dtype) + x.new_full((19,), 0.3), X),
    "batch norm in evaluation": (nn.BatchNorm2d(4).eval(), IMAGE),
    "recurrence": (recurrence, X, Y),
    "in place": (written_in_parts, X, Y),
    "quantised": (quantised, X),
}
FP32_ONLY = {
    "transposed convolution": (nn.ConvTranspose2d(4, 3, 3, 2, 1, 1), IMAGE),
    "distances": (lambda x, y: (torch.cdist(x, y), x[:, :5].prod(1)), X, Y),
    "bilinear": (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), IMAGE),
    "scatter mean": (lambda x, i: x.scatter_reduce(1, i, x, "mean"), X, INDEX),
    "recurrent layer": (nn.LSTM(19, 3), X),
}
CLAUSES = "example tied thresholds"


def in_dtype(dtype, tree):
    return tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, tree)


def cases(dtype, *tables):
    found = {name: case for table in tables for name, case in table.items()}
    return [pytest.param(dtype, case, id=f"{name}-{dtype}") for name, case in found.items()]


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_within_the_bound(kernel, reference, args, **options):
    """Without the allowance for a reference that leaves it."""
    assert "PyTorch's own" not in str(verify(kernel, reference, *args, only=CLAUSES, **options))


@pytest.mark.parametrize(
    ("dtype", "case"),
    cases(torch.float32, DIFFERENTIABLE, FORWARD, FP32_ONLY)
    + cases(
        torch.bfloat16, {n: c for n, c in (DIFFERENTIABLE | FORWARD).items() if n != "batch norm"}
    ),
)
def test_pytorch_and_the_exact_result_pass_and_each_spoilt_output_fails(dtype, case):
    reference, args = copy.deepcopy(case[0]), in_dtype(dtype, case[1:])
    reference = reference.to(dtype) if isinstance(reference, nn.Module) else reference

    def exact(*args):
        args = in_dtype(torch.float64, args)
        if not isinstance(reference, nn.Module):
            return in_dtype(dtype, reference(*args))
        weights = in_dtype(torch.float64, dict(reference.state_dict()))
        return in_dtype(dtype, torch.func.functional_call(reference, weights, args))

    def spoilt(*args):
        outputs = torch.utils._pytree.tree_leaves(reference(*args))
        x = outputs[which]
        factor = 1 + 2.0**-12 if dtype == torch.float32 else 1.25
        outputs[which] = x * factor if x.is_floating_point() else x.logical_not().to(x.dtype)
        return outputs

    assert_within_the_bound(reference, reference, args)
    if reference is not quantised:
        assert_within_the_bound(exact, reference, args)
    for which in range(len(torch.utils._pytree.tree_leaves(reference(*args)))):  # noqa: B007
        with pytest.raises(AssertionError, match="FAILED"):
            verify(spoilt, reference, *args, only=CLAUSES)


@pytest.fixture(autouse=True)
def unshrunk(monkeypatch):
    monkeypatch.setattr("opconform.api.verifying.shrink.MOST_TRIES", 0)


@pytest.mark.parametrize(("dtype", "case"), cases(torch.float32, DIFFERENTIABLE))
def test_pytorchs_gradients_pass_and_spoilt_ones_fail(dtype, case):
    reference, *args = case

    def spoilt(x, *others):
        x = x.view_as(x)
        x.register_hook(lambda gradient: gradient * 1.002)
        return reference(x, *others)

    assert_within_the_bound(reference, reference, args, backward=True)
    with pytest.raises(AssertionError, match=r"\.grad\["):
        verify(spoilt, reference, *args, only=CLAUSES, backward=True)


def test_a_quantisation_may_not_be_left_out():
    with pytest.raises(AssertionError, match="FAILED"):
        verify(torch.clone, lambda x: x.to(torch.float8_e5m2).float(), X)


def test_an_index_that_is_in_doubt_gives_no_verdict_on_what_it_reads():
    def reference(x):
        return x[(x[:, 0] * 0.1 / x[:, 0]).argmax()[None]]

    with pytest.raises(NotJudged, match="no element"):
        verify(lambda x: x[:1] * 9, reference, X, only="example")


def test_a_pools_gradient_is_judged_beside_windows_whose_maximum_is_in_doubt():
    def reference(x):
        return F.max_pool1d((x * 0.01 + 1) * 3, 2)

    def kernel(x):
        return reference(x.float()).bfloat16()

    assert_within_the_bound(kernel, reference, [(X * 4).bfloat16()], backward=True)


def test_fused_attentions_gradients_pass_in_bf16():
    reference, *heads = in_dtype(torch.bfloat16, DIFFERENTIABLE["attention"])
    assert_within_the_bound(reference, reference, heads, backward=True)


@pytest.mark.no_cover
def test_a_fused_chain_passes_under_torch_compile():
    def chain(x, y, bias):
        hidden = F.layer_norm(F.elu(x * y + bias), x.shape[1:])
        return (hidden * 0.3).masked_fill(y > 2, -torch.inf).softmax(-1) * F.silu(x)

    args = in_dtype(torch.bfloat16, (X, Y, ROW))
    assert "PyTorch's own" not in str(verify(torch.compile(chain), chain, *args))
