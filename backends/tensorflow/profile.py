"""What gradconform knows about TensorFlow without importing it."""

from gradconform.profiles import Profile, Scripts, Spelling

# By the module that keeps them: each operator's name in the catalogue, and after a colon TensorFlow's if that differs.
HOMES = {
    "tf.math": """
        rsqrt logcumsumexp:cumulative_logsumexp special.erf special.erfc special.erfinv special.erfcinv special.ndtri
        special.expit:sigmoid special.gammaln:lgamma special.digamma special.i0:bessel_i0 special.i0e:bessel_i0e
        special.i1:bessel_i1 special.i1e:bessel_i1e special.zeta special.betainc special.gammainc:igamma
        special.gammaincc:igammac special.xlogy special.xlog1py special.logsumexp:reduce_logsumexp special.softmax
        special.log_softmax i0:bessel_i0 segment_sum:unsorted_segment_sum segment_max:unsorted_segment_max
    """,
    "tf.math.special": """
        special.dawsn special.expi:expint special.spence special.j0:bessel_j0 special.j1:bessel_j1 special.y0:bessel_y0
        special.y1:bessel_y1 special.k0:bessel_k0 special.k1:bessel_k1 special.k0e:bessel_k0e special.k1e:bessel_k1e
    """,
    "tf.linalg": """
        linalg.det linalg.slogdet linalg.inv linalg.pinv linalg.solve linalg.cholesky linalg.qr linalg.eigh
        linalg.eigvalsh linalg.eig linalg.eigvals linalg.expm linalg.sqrtm
    """,
    "tf.signal": "fft.fftshift fft.ifftshift",
    "tf": "complex sort",
    "keras.ops": """
        softshrink:soft_shrink hardshrink:hard_shrink tanhshrink:tanh_shrink softsign threshold median quantile
        nan_to_num correlate corrcoef trapezoid linalg.norm
    """,
}

# These would take NumPy's second argument, the length, for the name of the operation.
TRANSFORMS = {"fft": "fft", "ifft": "ifft", "rfft": "rfft", "irfft": "irfft", "fft2": "fft2d", "ifft2": "ifft2d"}


def _paths(home: str, entries: str) -> dict[str, str]:
    pairs = (entry.partition(":")[::2] for entry in entries.split())
    return {name: f"{home}.{own or name.rpartition('.')[2]}" for name, own in pairs}


SPELLING = Spelling(
    array_module="tnp",
    imports={
        "tf": "import tensorflow as tf",
        "tnp": "import tensorflow.experimental.numpy as tnp",
        "keras": "import keras",
    },
    array_maker="def array(values):\n    return tf.constant(np.array(values))",
    dialects=("tensorflow", "jax", "numpy"),
    renames={"jax.nn": "keras.ops"},
    operators={
        **{name: path for home in HOMES.items() for name, path in _paths(*home).items()},
        **{f"fft.{name}": f"(lambda x: tf.signal.{own}(x))" for name, own in TRANSFORMS.items()},
        "leaky_relu": "(lambda x, slope=0.01: keras.ops.leaky_relu(x, slope))",  # Its own default is 0.2.
    },
    tries_all=True,
    refusals=(
        r"positional argument|multiple values for argument|has no attribute",
        # It does not mix real and complex tensors.
        r"Cannot convert .*j\)? to EagerTensor|was expected to be a \w+ tensor|must have the same dtype",
        r"Tensor conversion requested dtype",
        r"\[Op:\w+\]",  # a kernel's own checks of its arguments
        r"convert a value \(None\)|None to a TensorFlow DType|between instances of '(tuple|list)' and 'int'",
        r"smaller than the previous boundary|Unsupported padding mode|are valid indices|Cannot interpret 'Ellipsis'",
        r"must have `float`-like|IRFFT requires|to EagerTensor of dtype int|Invalid `ord`",
    ),
)

REVERSE = """def reverse(f):
    def derivative(t):
        with tf.GradientTape() as tape:
            tape.watch(t)
            y = f(t)
        return tape.gradient(y, t, unconnected_gradients="zero")

    return derivative"""
FORWARD = """def forward(f):
    def derivative(t):
        with tf.autodiff.ForwardAccumulator(t, tf.ones_like(t)) as accumulator:
            y = f(t)
        return accumulator.jvp(y, unconnected_gradients="zero")

    return derivative"""
SCRIPTS = Scripts(
    derivatives={"reverse": "reverse({})", "forward": "forward({})"},
    moved="{0} + tf.cast(tnp.asarray(t), {0}.dtype) * d{0}",
    zero="array(0.0)",
    helpers={"reverse": REVERSE, "forward": FORWARD},
)

PROFILE = Profile(
    name="tensorflow",
    rank=4,
    seeding="tensorflow:random.set_seed",
    spelling=SPELLING,
    scripts=SCRIPTS,
    companions=("keras",),
    is_default=False,
    recording_modes=("tensorflow-function",),
    worker_environment={"TF_CPP_MIN_LOG_LEVEL": "3", "TF_FORCE_GPU_ALLOW_GROWTH": "true"},
    other_builds=("tensorflow-cpu", "tf-nightly", "tf-nightly-cpu"),
    wheels_only=("tensorflow", "tensorflow-cpu", "grpcio", "h5py"),
    variables=("TF_", "KERAS_"),
)
