"""What is known about a framework without importing it. Each `backends/NAME/profile.py` declares one `PROFILE`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """How a library spells the source text of the built-in programs."""

    array_module: str  # what `xp.` becomes
    imports: Mapping[str, str] = field(default_factory=dict)  # the statement that supplies each global name
    array_maker: str = "array = np.array"  # defines `array(values)`, which makes a constant in double precision
    dialects: tuple[str, ...] = ()  # whose conventions for arguments it follows, the closest first
    renames: Mapping[str, str] = field(default_factory=dict)  # what stands for the modules of another dialect
    operators: Mapping[str, str] = field(default_factory=dict)  # the path of each one that it keeps under another name
    omits: frozenset[str] = frozenset()  # operators of its dialects that it is not checked on
    tries_all: bool = False  # operators of other dialects too, so that each one that it lacks is recorded
    has_complex128: bool = True  # if not, a call with a complex argument is made in single precision
    float32_only: frozenset[str] = frozenset()  # operators that refuse float64, and are called in single precision
    refusals: tuple[str, ...] = ()  # patterns of the messages with which it refuses an argument that NumPy takes
    decorator: Callable[[str], str] = lambda call: ""  # the line to put above a function that makes this call


@dataclass(frozen=True, kw_only=True)
class Scripts:
    """The source text from which a reproducer is put together."""

    setup: str = ""  # statements that follow the imports
    forward_pass: str = ""  # defines `forward(fn, args)`: the output's sum, and a function for its gradients
    derivatives: Mapping[str, str]  # by mode, the derivative of the function `{}` of one variable
    number: str = "float({})"  # the Python float that the 0-d array `{}` holds
    moved: str = "{0} + t * d{0}"  # an argument `{0}` that is not float64, moved by a float64 `t` along `d{0}`
    zero: str = "0.0"  # the point at which such a derivative is taken
    # By modes, outermost first, an expression for that derivative of `along`, where nesting the above will not do.
    preferred: Mapping[tuple[str, ...], str] = field(default_factory=dict)
    helpers: Mapping[str, str] = field(default_factory=dict)  # the definition of each name that those expressions use


@dataclass(frozen=True, kw_only=True)
class NumpyHint:
    """What to say when a function fails on NumPy arrays, perhaps because it was written for another framework."""

    words: tuple[str, ...]  # one of these is in the error's message
    advice: str


@dataclass(frozen=True, kw_only=True)
class Watching:
    """What `watch` needs of the framework whose scripts it runs."""

    module: str  # the one that defines `Watcher` and `Listener`
    launcher: str  # the command that starts several ranks
    dispatchers: tuple[str, ...]  # the modules that are in a traceback only because the script is watched


@dataclass(frozen=True, kw_only=True)
class Profile:
    """One framework. It covers the backend of the same name and that backend's modes."""

    name: str  # the name that the framework is imported and installed by
    rank: int  # frameworks are run and listed in rising order of this
    spelling: Spelling
    scripts: Scripts | None = None
    numpy_hint: NumpyHint | None = None  # given by the framework that differentiates plain NumPy arrays
    training: str = ""  # the import string of the class that runs a training step for `check_step`
    watching: Watching | None = None
    calls: str = ""  # the import string of the class that records and repeats calls for a sweep
    seeding: str = ""  # the import string of the function that seeds its global generator, if it has one
    companions: tuple[str, ...] = ()  # packages that are released with it, and whose code counts as its own

    is_default: bool = True  # if not, it runs when it is named or inferred, or when no default one is installed
    recording_modes: tuple[str, ...] = ()  # backends that replay a recording, which the reference suite adds
    opt_in_modes: tuple[str, ...] = ()  # backends so slow that they run only when asked for
    compiles_each_call: bool = False  # if so, a plan leaves out the secondary cases
    worker_environment: Mapping[str, str] = field(default_factory=dict)  # unless the user has set them
    quick_environment: Callable[[], Mapping[str, str]] = dict  # more variables, for a run of many tiny programs

    extras: tuple[str, ...] = ()  # those that a bisection installs it with
    other_builds: tuple[str, ...] = ()  # packages that hold the same framework, and are installed in its place
    wheels_only: tuple[str, ...] = ()  # packages that take too long to compile
    forbidding_indexes: tuple[str, ...] = ()  # the hosts of its own indexes that answer 403 for a package they lack
    variables: tuple[str, ...] = ()  # prefixes of the environment variables that change what it computes

    @property
    def packages(self) -> tuple[str, ...]:
        """The framework and its companions."""
        return (self.name, *self.companions)

    @property
    def requirement(self) -> str:
        """What installs any release of it."""
        return f"{self.name}[{','.join(self.extras)}]" if self.extras else self.name


# By name, in order of rank. `backends` fills this as gradconform is imported, so that the cases and the reports
# can read it and yet import no backend. A backend from another package has no profile.
PROFILES: dict[str, Profile] = {}
