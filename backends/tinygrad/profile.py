"""What gradconform knows about tinygrad without importing it."""

from gradconform.profiles import Profile, Scripts, Spelling

ARRAY_MAKER = """def array(values):
    return Tensor(np.ravel(values)).reshape(np.shape(values))"""
METHODS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "power": "pow", "remainder": "mod"},
    **{"broadcast_to": "expand", "expand_dims": "unsqueeze", "swapaxes": "transpose", "transpose": "permute"},
    **{"ravel": "flatten", "repeat": "repeat_interleave", "tile": "repeat", "functional.pad": "pad"},
    **{"special.expit": "sigmoid", "linalg.qr": "qr", "linalg.svd": "svd"},
    **{f"special.{name}": name for name in ("erf", "logsumexp", "softmax", "log_softmax")},
}
SPELLING = Spelling(
    array_module="Tensor",
    imports={"Tensor": "from tinygrad import Tensor"},
    array_maker=ARRAY_MAKER,
    dialects=("tinygrad", "torch"),
    renames={"torch": "Tensor", "F": "Tensor"},
    operators={
        **{name: f"Tensor.{method}" for name, method in METHODS.items()},
        "gelu": "(lambda x, approximate='none': x.gelu(approximate))",  # Its own default is the approximation.
    },
    omits=frozenset({"gradient", "split"}),  # Its methods of these names mean something else.
    tries_all=True,
    refusals=(
        r"positional argument|multiple values for argument|has no attribute|[Cc]omplex",
        r"index dtype|contains non-int element|expect input to be|shape must be int|invalid size=",
        r"can't reshape|cannot broadcast tensor to fewer|'int' object is not iterable",
        r"real number, not 'Tensor'|between instances of 'str' and 'int'",
    ),
)

SCRIPTS = Scripts(
    derivatives={"reverse": "reverse({})"},
    zero="array(0.0)",
    helpers={"reverse": "def reverse(f):\n    return lambda t: f(t).gradient(t)[0]"},
    number="({}).item()",
)

PROFILE = Profile(
    name="tinygrad",
    rank=6,
    seeding="tinygrad:Tensor.manual_seed",
    spelling=SPELLING,
    scripts=SCRIPTS,
    is_default=False,
    compiles_each_call=True,
    variables=("DEV", "NOOPT", "BEAM", "DEFAULT_FLOAT", "TRANSCENDENTAL"),
)
