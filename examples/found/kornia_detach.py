"""Three gradients of kornia 0.8.3 that differ from the slope of the value, shown without gradconform."""

import kornia
import torch
from kornia.geometry.subpix import conv_soft_argmax2d, conv_soft_argmax3d


def compare(name, fn, x, step):
    """The gradient at the largest entry, beside a five-point difference in float64."""
    move = torch.zeros_like(x)
    move.view(-1)[x.argmax()] = 1
    gradient = (torch.func.grad(fn)(x) * move).sum()
    near, far = (fn(x + size * move) - fn(x - size * move) for size in (step, 2 * step))
    print(f"{name}: gradient {gradient:.6g}, slope {(8 * near - far) / (12 * step):.6g}")


def peaked(*shape):
    """The largest entry is in the last corner, outside the window of the first output."""
    x = torch.rand(shape, dtype=torch.float64)
    x.view(-1)[-1] = 2
    return x


torch.manual_seed(0)
hardnet = kornia.feature.HardNet().double().eval()
compare("HardNet", lambda x: hardnet(x)[0, 0], peaked(1, 1, 32, 32), 1e-6)
compare("conv_soft_argmax2d", lambda x: conv_soft_argmax2d(x).flatten()[0], peaked(1, 1, 5, 5), 1e-2)
compare("conv_soft_argmax3d", lambda x: conv_soft_argmax3d(x)[0].flatten()[0], peaked(1, 1, 3, 5, 5), 1e-2)
