"""What gradconform knows about MLX without importing it."""

from gradconform.profiles import Profile, Scripts, Spelling

ARRAY_MAKER = """def array(values):
    values = np.array(values)
    return mx.array(values, mx.float64 if values.dtype == float else None)"""
OPERATORS = {
    "cross": "mx.linalg.cross",
    "deg2rad": "mx.radians",
    "gelu": "(lambda x, approximate: nn.gelu_approx(x) if approximate else nn.gelu(x))",
    "hardshrink": "nn.hard_shrink",
    "hardswish": "nn.hardswish",
    "logcumsumexp": "mx.logcumsumexp",
    "rad2deg": "mx.degrees",
    "ravel": "mx.flatten",
    "rsqrt": "mx.rsqrt",
    "softshrink": "nn.softshrink",
    "softsign": "nn.softsign",
    "special.erf": "mx.erf",
    "special.erfinv": "mx.erfinv",
    "special.expit": "mx.sigmoid",
    "special.log_softmax": "nn.log_softmax",
    "special.logsumexp": "mx.logsumexp",
    "special.softmax": "mx.softmax",
}
SPELLING = Spelling(
    array_module="mx",
    imports={"mx": "import mlx.core as mx", "nn": "from mlx import nn"},
    array_maker=ARRAY_MAKER,
    dialects=("mlx", "jax", "numpy"),
    renames={"jax.nn": "nn"},
    operators=OPERATORS,
    tries_all=True,
    has_complex128=False,
    float32_only=frozenset({"conv_general", "convolve", "hadamard_transform", "nan_to_num"}),
    refusals=(
        r"incompatible function arguments|positional argument",
        r"^module 'mlx\S*' has no attribute",
        r"mlx.core.array' object has no attribute",
        r"^\[[\w:.]+\] ",  # its own checks of arguments
        r"Cannot index mlx array|Invalid (type|padding)|[Uu]nsupported|[Bb]oolean indices|not yet supported",
    ),
)

SCRIPTS = Scripts(
    setup="mx.set_default_device(mx.cpu)\n\n",
    derivatives={"reverse": "mx.grad({})", "forward": "forward({})"},
    moved="({0} + t * d{0}).astype({0}.dtype)",
    zero="array(0.0)",
    helpers={"forward": "def forward(f):\n    return lambda t: mx.jvp(f, [t], [mx.ones_like(t)])[1][0]"},
)

PROFILE = Profile(
    name="mlx",
    rank=5,
    seeding="mlx.core:random.seed",
    spelling=SPELLING,
    scripts=SCRIPTS,
    is_default=False,
    recording_modes=("mlx-compile",),
    extras=("cpu",),  # on Linux, the library itself comes only through an extra
    wheels_only=("mlx", "mlx-cpu"),
    variables=("MLX_",),
)
