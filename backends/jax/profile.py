"""What gradconform knows about jax without importing it."""

from gradconform.backends.jax.xla import quick_compilation
from gradconform.profiles import Profile, Scripts, Spelling

SCIPY_MODULES = ("special", "linalg", "signal", "stats", "ndimage")
# jax.numpy puts its functions under `jit` itself. These are not, and take up to seven times as long without it.
COMPOSED_IN_PYTHON = (*(f"{name}." for name in SCIPY_MODULES), "Rotation.", "jax.nn.softmax", "jax.nn.log_softmax")
# Operators of NumPy and SciPy that jax is not checked on. It lacks most of them.
OMITS = """
    linalg.solve_banded linalg.solve_sylvester linalg.sqrtm special.erfcinv special.iv special.ive special.j0
    special.j1 special.jn special.rgamma special.y0 special.y1 special.yn stats.multivariate_normal.entropy
    stats.norm.logsf stats.t.cdf stats.t.logcdf stats.t.pdf
"""

SPELLING = Spelling(
    array_module="jnp",
    imports={
        "jax": "import jax",
        "jnp": "import jax.numpy as jnp",
        **{name: f"from jax.scipy import {name}" for name in SCIPY_MODULES},
        "Rotation": "from jax.scipy.spatial.transform import Rotation",
        "diffrax": "import diffrax",
    },
    array_maker="array = jnp.array",
    dialects=("jax", "numpy"),
    operators={"special.softmax": "jax.nn.softmax", "special.log_softmax": "jax.nn.log_softmax"},
    omits=frozenset(OMITS.split()),
    refusals=(r"argument to jnp\.\w+ is not supported", r"non-tuple sequence for multidimensional indexing"),
    decorator=lambda call: "@jax.jit\n" if call.startswith(COMPOSED_IN_PYTHON) else "",
)

FORWARD_PASS = """def forward(fn, args):
    count = sum(hasattr(a, "dtype") for a in args)
    total, pull = jax.vjp(lambda *xs: fn(*xs, *args[count:]).sum(), *map(jnp.asarray, args[:count]))
    return float(total), lambda: pull(1.0)"""
SCRIPTS = Scripts(
    setup='jax.config.update("jax_enable_x64", True)\n\n',
    forward_pass=FORWARD_PASS,
    derivatives={"reverse": "jax.grad({})", "forward": "jax.jacfwd({})"},
)

PROFILE = Profile(
    name="jax",
    rank=2,
    spelling=SPELLING,
    scripts=SCRIPTS,
    training="gradconform.backends.jax.training:Step",
    calls="gradconform.backends.jax.calls:JaxCalls",
    companions=("jaxlib",),
    recording_modes=("jax-jit",),
    compiles_each_call=True,  # for each operator, keyword and shape, at fifty times the cost of an eager call
    worker_environment={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # or each worker would claim most of a GPU
    quick_environment=quick_compilation,
    extras=("cpu",),  # up to 0.4.29, jax asks for jaxlib only through this
    wheels_only=("jaxlib", "ml-dtypes"),
    variables=("JAX_", "XLA_"),
)
