"""A Triton RMS norm, checked against a plain twin. Run it with `tox -e triton`.

Without a GPU the kernels run in Triton's interpreter, on CPU tensors.
"""

import os

import pytest
import torch

import gradconform

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as it is imported.

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

ROWS = 32  # in one program's block
EPS = 1e-6


@triton.jit
def block(rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    return row * columns + column, (row < rows) & (column < columns), column


@triton.jit
def forward_kernel(X, W, Y, rows, columns, eps, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    offsets, inside, column = block(rows, columns, ROWS, COLUMNS)
    x = tl.load(X + offsets, inside, 0.0).to(tl.float32)
    w = tl.load(W + column, column < columns, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 1)[:, None] / columns + eps)
    tl.store(Y + offsets, x * scale * w, inside)


@triton.jit
def backward_kernel(X, W, DY, DX, DW, masked_from, rows, columns, eps, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    offsets, inside, column = block(masked_from, columns, ROWS, COLUMNS)
    x = tl.load(X + offsets, inside, 0.0).to(tl.float32)
    dy = tl.load(DY + offsets, inside, 0.0).to(tl.float32)
    w = tl.load(W + column, column < columns, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 1)[:, None] / columns + eps)
    normed = x * scale
    tl.store(DX + offsets, scale * (dy * w - normed * tl.sum(dy * w * normed, 1)[:, None] / columns), inside)
    tl.store(DW + tl.program_id(0) * columns + column, tl.sum(dy * normed, 0)[None, :], column < columns)


def launch(kernel, blocks, x, *tensors):
    kernel[(blocks,)](x, *tensors, *x.shape, EPS, ROWS, triton.next_power_of_2(x.shape[1]))


def make_rms_norm(count_blocks=triton.cdiv, lay_out=torch.Tensor.contiguous, end_of_mask=int):
    """The defaults give a sound kernel. The tests pass other arguments to plant three common faults."""

    class RMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            x, y = x.contiguous(), x.new_empty(x.shape)
            launch(forward_kernel, triton.cdiv(len(x), ROWS), x, weight, y)
            ctx.save_for_backward(x, weight)
            return y

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, dy):
            x, weight = ctx.saved_tensors
            blocks = count_blocks(len(x), ROWS)
            dx, partial_sums = torch.zeros_like(x), x.new_zeros(blocks, len(weight), dtype=torch.float32)
            launch(backward_kernel, blocks, x, weight, lay_out(dy), dx, partial_sums, end_of_mask(len(x)))
            return dx, partial_sums.sum(0).to(weight.dtype)

    return lambda x, weight: RMSNorm.apply(x, weight)


def plain_rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS) * weight


@pytest.fixture(params=[torch.float16, torch.bfloat16, torch.float32], ids=str)
def args(request):
    torch.manual_seed(0)
    return torch.randn(70, 48).to(DEVICE, request.param), torch.randn(48).to(DEVICE, request.param)


def test_the_kernel_passes(args):
    gradconform.assert_gradients(make_rms_norm(), *args, twin=plain_rms_norm)


def test_a_grid_that_rounds_down_loses_the_last_rows(args):
    kernel = make_rms_norm(count_blocks=lambda rows, size: rows // size)
    result = gradconform.check(kernel, *args, twin=plain_rms_norm)
    assert ("zeroed-gradient", "x", "rows 64 to 69") in [(f.kind, f.argument, f.region) for f in result.findings]


def test_a_kernel_must_not_ignore_the_strides_of_its_cotangent(args):
    result = gradconform.check(make_rms_norm(lay_out=lambda dy: dy), *args, twin=plain_rms_norm)
    assert "cotangent" in result.findings[0].message


def test_a_mask_that_is_one_row_short_in_a_partial_block_shows_only_at_other_shapes():
    torch.manual_seed(0)
    usual = torch.randn(64, 16, device=DEVICE), torch.randn(16, device=DEVICE)
    kernel = make_rms_norm(end_of_mask=lambda rows: rows - 1 if rows > ROWS and rows % ROWS else rows)
    assert gradconform.check(kernel, *usual, twin=plain_rms_norm)
    assert "x (33, " in gradconform.check(kernel, *usual, twin=plain_rms_norm, shapes=40).findings[0].message
    assert gradconform.check(make_rms_norm(), *usual, twin=plain_rms_norm, shapes=40)
