"""Other shapes, made from one example."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gradconform
from gradconform import UsageError, check
from gradconform.run.runner import run_case


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def scaled_with_fault(is_wrong):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x, gain)
            return x * gain

        @staticmethod
        def backward(ctx, g):
            x, gain = ctx.saved_tensors
            return g * gain, (g * x).sum(0) * (1.5 if is_wrong(*x.shape) else 1)

    return lambda x, gain: Scale.apply(x, gain)


@pytest.mark.parametrize("twin", [torch.mul, None])
@pytest.mark.parametrize(
    ("given", "is_wrong", "smallest"),
    [
        ((64, 12), lambda rows, _: rows > 32 and rows % 32, "x (33, 1), gain (1,)"),
        ((64, 12), lambda _, columns: columns == 1, "x (1, 1), gain (1,)"),
        ((8, 16), lambda rows, columns: rows % 2 and columns % 2 and min(rows, columns) > 1, "x (3, 3), gain (3,)"),
        ((1, 6), lambda rows, _: rows > 1, "x (2, 1), gain (1,)"),
    ],
)
def test_the_smallest_shape_that_fails_is_reported(given, is_wrong, smallest, twin):
    fn, args = scaled_with_fault(is_wrong), (normal(*given), normal(given[1]))
    assert check(fn, *args, twin=twin, checks=[])
    finding = check(fn, *args, twin=twin, shapes=40, checks=[]).findings[0]
    assert (finding.kind, finding.argument) == ("wrong-gradient", "gain")
    assert f"The smallest that fail are: {smallest}." in finding.message


def test_a_sound_function_passes_at_every_kind_of_length():
    seen, fn = set(), scaled_with_fault(lambda *_: False)
    result = check(lambda x, gain: seen.add(x.shape) or fn(x, gain), normal(64, 12), normal(12), shapes=40, checks=[])
    assert "40 other shapes" in result.checked
    assert all({1, 2, 3, 4, 31, 33, 63, 65} <= set(lengths) for lengths in zip(*seen, strict=True))


def test_labels_stay_valid_and_ignored_ones_stay_ignored():
    labels, seen = torch.tensor([6, 0, -100, 3, 5]), []

    def loss(logits, *, labels):
        seen.append(int(labels.max()) < logits.shape[1] and (len(labels) < 3 or labels[2] == -100))
        return F.cross_entropy(logits, labels)

    assert "12 other shapes" in check(loss, normal(5, 7), kwargs={"labels": labels}, shapes=12, checks=[]).checked
    assert all(seen)


def test_offsets_still_end_with_their_axis():
    def pooled(x, offsets):
        assert offsets[-1] == len(x)
        return torch.stack([part.sum(0) for part in x.split(offsets.diff().tolist())])

    assert "8 other shapes" in check(pooled, normal(9, 2), torch.tensor([0, 4, 5, 9]), shapes=8, checks=[]).checked


def test_a_positive_definite_matrix_stays_so():
    a = normal(3, 3).double()
    result = check(lambda a: torch.linalg.cholesky((a + a.T) / 2), a @ a.T + torch.eye(3), shapes=5, checks=[])
    assert "5 other shapes" in result.checked


def test_a_number_that_repeats_a_length_follows_it():
    seen = set()

    def norm(x, shape):
        y = F.layer_norm(x, shape)
        seen.add(shape)
        return y

    assert check(norm, normal(2, 6).double(), (6,), shapes=6, checks=[])
    assert len(seen) > 2


def test_a_kernel_never_gets_a_shape_that_its_twin_refuses():
    model, widths = torch.nn.Linear(4, 3), set()
    result = check(lambda x: widths.add(x.shape[1]) or model(x), normal(6, 4), twin=model, shapes=5, checks=[])
    assert "5 other shapes" in result.checked
    assert widths == {4}


def test_an_output_of_another_shape_than_the_twins_is_a_finding():
    result = check(lambda x: x.sin().squeeze(), normal(4, 5), twin=torch.sin, shapes=5, checks=[])
    assert result.findings[0].kind == "wrong-value"


def test_shapes_that_a_kernel_refuses_are_listed_and_are_no_fault():
    def kernel(x):
        assert len(x) % 2 == 0, "an even length is needed"
        return x.sin()

    result = check(kernel, normal(4), twin=torch.sin, shapes=6, checks=[])
    assert result
    assert "an even length is needed" in result.not_checked["other shapes"]


def test_a_function_with_one_shape_says_that_none_was_tried():
    assert "only 0 of 3" in check(lambda x: x.view(2, 2), normal(4), shapes=3, checks=[]).not_checked["other shapes"]


def test_a_case_and_a_hand_written_gradient_take_shapes():
    @gradconform.case(gradient=lambda x: 2 * x * (len(x) != 3), shapes=4)
    def square():
        return lambda x: x @ x, (np.linspace(1, 2, 8),)

    assert "x (3,)" in run_case(square, "numpy").findings[0].message


@pytest.mark.parametrize("options", [{"shapes": True}, {"shapes": -1}, {"shapes": 4, "budget": 100}])
def test_a_bad_count_is_refused(options):
    with pytest.raises(UsageError, match="shapes"):
        check(torch.sin, normal(3), **options)
