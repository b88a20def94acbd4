"""`verify` on unusual examples, and amid PyTorch's modes."""

import copy
import sys

import pytest

from opconform import NotJudged, verify
from opconform.errors import UsageError

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)


def softmax(x):
    return x.softmax(-1)


def holds(module, state):
    return all(torch.equal(x, state[name]) for name, x in module.state_dict().items())


@pytest.mark.parametrize("odd", [-torch.inf, torch.inf, torch.nan])
def test_data_with_an_element_that_is_not_finite_are_still_drawn(odd):
    x = torch.randn(4, 9)
    x[0, 0] = odd
    verify(softmax, softmax, x)
    with pytest.raises(AssertionError, match=r"FAILED softmax\.scaled"):
        verify(lambda x: x.exp() / x.exp().sum(-1, True), softmax, x)


def test_a_causal_bias_never_hides_a_whole_row():
    def kernel(x, bias):
        assert bias.isfinite().any(-1).all()
        return softmax(x + bias)

    bias = torch.randn(3, 3) + torch.full((3, 3), -torch.inf).triu(1)
    verify(kernel, lambda x, bias: softmax(x + bias), torch.randn(3, 3), bias.bfloat16())


def test_a_broadcast_example_reaches_the_kernel_as_it_is():
    x = torch.randn(9).expand(4, 9)
    verify(softmax, softmax, x)
    with pytest.raises(AssertionError, match=r"FAILED softmax\.example"):
        verify(lambda x: softmax(x.as_strided(x.shape, (9, 1))), softmax, x)


def test_results_in_a_dict_go_by_their_keys():
    def reference(x):
        return {"a": x + 1, "b": x * 2}

    verify(lambda x: {"b": x * 2, "a": x + 1}, reference, torch.randn(5), only="example")
    with pytest.raises(AssertionError, match=r"FAILED reference\.example"):
        verify(lambda x: {"b": x + 1, "a": x * 2}, reference, torch.randn(5))


def test_a_module_made_in_inference_mode_is_drawn_and_put_back():
    with torch.inference_mode():
        linear = nn.Linear(5, 3)
        before = copy.deepcopy(linear.state_dict())
        verify(linear, linear, torch.randn(2, 5), only="formula")
    assert holds(linear, before)


def test_autocast_keeps_no_cast_of_other_parameters():
    linear, x = nn.Linear(5, 3), torch.randn(2, 5)

    def kernel(x):
        return nn.functional.linear(x, linear.weight.detach(), linear.bias.detach())

    with torch.autocast("cpu", torch.bfloat16):
        assert "own result" not in str(verify(linear, linear, x))
        assert torch.equal(linear(x), kernel(x))


def test_the_kernels_running_statistics_are_put_back_under_any_name():
    reference = nn.Sequential(nn.BatchNorm1d(3), nn.BatchNorm1d(3))
    kernel = nn.Sequential(nn.Identity(), nn.Identity(), *copy.deepcopy(reference))
    before = copy.deepcopy(kernel.state_dict())
    verify(kernel, reference, torch.randn(8, 3), only="example")
    assert holds(kernel, before)


def test_a_kernel_that_exits_fails():
    with pytest.raises(AssertionError, match="SystemExit"):
        verify(lambda x: sys.exit(0), softmax, torch.randn(3))


@pytest.mark.parametrize("option", [{"fixed": 3}, {"axes": {"x": 2}}, {"skip": None}])
def test_an_option_that_holds_no_names_is_refused(option):
    with pytest.raises(UsageError, match="take names"):
        verify(softmax, softmax, torch.randn(3), **option)


def test_a_gradient_where_the_reference_has_none_fails():
    def reference(x, w):
        return x * w.detach()

    x, w = torch.randn(2, 5)
    verify(lambda x, w: reference(x, w) + 0 * w, reference, x, w, backward=True, only="example")
    with pytest.raises(AssertionError, match=r"non-zero w\.grad"):
        verify(lambda x, w: x * w, reference, x, w, backward=True, only="example")


def test_a_reference_that_is_right_only_on_the_example_gives_no_pass():
    x, kept = torch.randn(4, 9), []

    def stale(x):
        kept.append(x + x)
        return kept[0].clone()

    with pytest.raises(NotJudged, match="far from that of its trace"):
        verify(stale, stale, x)
