"""What gradconform knows about torch without importing it."""

from gradconform.profiles import Profile, Scripts, Spelling, Watching

SPELLING = Spelling(
    array_module="torch",
    imports={
        "torch": "import torch",
        "F": "import torch.nn.functional as F",
        "D": "import torch.distributions as D",
        "special": "from torch import special",
        "torchdiffeq": "import torchdiffeq",
    },
    array_maker="def array(values):\n    return torch.as_tensor(np.array(values))",
    dialects=("torch",),
    operators={
        "cross": "xp.linalg.cross",
        "expand_dims": "xp.unsqueeze",
        "linalg.expm": "xp.linalg.matrix_exp",
        "linalg.lu": "xp.linalg.lu",
        "linalg.lu_factor": "xp.linalg.lu_factor",
        "linalg.lu_solve": "xp.linalg.lu_solve",
        "linalg.solve_triangular": "xp.linalg.solve_triangular",
        "max": "xp.amax",
        "min": "xp.amin",
        "power": "xp.pow",
        "repeat": "xp.repeat_interleave",
        "sign": "xp.sgn",
        "special.j0": "special.bessel_j0",
        "special.j1": "special.bessel_j1",
        "special.y0": "special.bessel_y0",
        "special.y1": "special.bessel_y1",
        "split": "xp.tensor_split",
        "take_along_axis": "xp.take_along_dim",
        "transpose": "xp.permute",
    },
    refusals=(
        r"received an invalid combination of arguments - got \([^)]*\w=",  # a keyword that fits no overload
        r"argument '\w+' must be",  # a keyword of a type that it does not take, such as a tuple of axes
        r"same dtype|expected scalar type|expected dtype",  # its products do not promote real to complex
    ),
)

FORWARD_PASS = """def forward(fn, args):
    args = [torch.as_tensor(a).requires_grad_() if hasattr(a, "dtype") else a for a in args]
    leaves = [p for a in args for p in (a.parameters() if isinstance(a, torch.nn.Module) else [a])]
    total = fn(*args).sum()
    return total.item(), lambda: torch.autograd.grad(total, leaves, materialize_grads=True)"""
FORWARD = """def forward(f):
    return lambda t: torch.func.jvp(f, (t,), (torch.ones_like(t),))[1]"""
DUAL_SLOPE = """def dual_slope(f):
    dual = torch.autograd.forward_ad
    with dual.dual_level():
        return dual.unpack_dual(f(dual.make_dual(array(0.0), array(1.0)))).tangent or 0.0"""
FORWARD_OVER_REVERSE = """def forward_over_reverse(f):
    dual = torch.autograd.forward_ad
    with dual.dual_level():
        t = dual.make_dual(array(0.0).requires_grad_(), array(1.0))
        return dual.unpack_dual(torch.autograd.grad(f(t), t)[0]).tangent or 0.0"""
SCRIPTS = Scripts(
    forward_pass=FORWARD_PASS,
    derivatives={"reverse": "torch.func.grad({})", "forward": "forward({})"},
    zero="array(0.0)",
    # In some rules torch.func takes other branches than `backward` and dual tensors do, so it is the last resort.
    preferred={
        ("reverse",): "torch.autograd.functional.jacobian(along, array(0.0))",
        ("forward",): "dual_slope(along)",
        ("reverse", "reverse"): "torch.autograd.functional.hessian(along, array(0.0))",
        ("forward", "reverse"): "forward_over_reverse(along)",
    },
    helpers={"forward": FORWARD, "dual_slope": DUAL_SLOPE, "forward_over_reverse": FORWARD_OVER_REVERSE},
)

PROFILE = Profile(
    name="torch",
    training="gradconform.backends.torch.training.step:Step",
    watching=Watching(
        module="gradconform.backends.torch.training.watcher",
        launcher="torchrun",
        dispatchers=("torch._ops", "torch._compile", "torch._dynamo.eval_frame"),
    ),
    calls="gradconform.backends.torch.calls:TorchCalls",
    rank=1,
    seeding="torch:manual_seed",
    spelling=SPELLING,
    scripts=SCRIPTS,
    recording_modes=("torch-trace",),
    opt_in_modes=("torch-compile",),  # compiling takes many seconds a case
    wheels_only=("torch",),
    forbidding_indexes=("download.pytorch.org",),
    variables=("TORCH", "PYTORCH_", "UV_TORCH_BACKEND"),
)
