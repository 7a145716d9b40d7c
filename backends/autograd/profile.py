"""What gradconform knows about autograd without importing it."""

from gradconform.profiles import NumpyHint, Profile, Scripts, Spelling

SCIPY_MODULES = ("special", "linalg", "signal", "stats", "ndimage")
# Operators of NumPy and SciPy that autograd lacks, or has no rule for.
OMITS = """
    Rotation.as_euler Rotation.as_rotvec Rotation.from_euler Rotation.from_mrp Rotation.from_quat
    Rotation.from_rotvec bincount convolve corrcoef correlate cov divmod geomspace heaviside histogram interp
    linalg.cho_solve linalg.cond linalg.eigh_tridiagonal linalg.expm linalg.expm_frechet linalg.lu linalg.lu_factor
    linalg.matrix_norm linalg.polar linalg.qr linalg.svdvals linalg.toeplitz linalg.vector_norm modf nancumprod
    nancumsum nanmax nanmedian nanmin nanprod nanstd nanvar ndimage.map_coordinates poly polyder polydiv polyfit
    polymul quantile signal.detrend signal.fftconvolve special.boxcox special.boxcox1p special.dawsn special.entr
    special.exp1 special.expi special.expn special.factorial special.fresnel special.hyp1f1 special.hyp2f1
    special.i0e special.i1e special.kl_div special.log_ndtr special.log_softmax special.loggamma special.ndtr
    special.ndtri special.owens_t special.poch special.rel_entr special.sici special.softmax special.spence
    special.sph_harm_y special.wofz special.xlog1py special.xlogy special.zeta stats.bernoulli.logpmf
    stats.betabinom.logpmf stats.binom.logpmf stats.binom.pmf stats.cauchy.cdf stats.cauchy.logcdf
    stats.cauchy.logpdf stats.cauchy.ppf stats.chi2.sf stats.expon.cdf stats.expon.logcdf stats.expon.pdf
    stats.expon.sf stats.gamma.logsf stats.gamma.sf stats.gennorm.cdf stats.gennorm.logpdf stats.gennorm.pdf
    stats.geom.logpmf stats.gumbel_l.cdf stats.gumbel_l.logcdf stats.gumbel_l.pdf stats.gumbel_l.sf
    stats.gumbel_r.cdf stats.gumbel_r.logpdf stats.gumbel_r.logsf stats.gumbel_r.pdf stats.gumbel_r.sf
    stats.laplace.cdf stats.logistic.cdf stats.logistic.logpdf stats.logistic.pdf stats.multinomial.logpmf
    stats.nbinom.logpmf stats.norm.isf stats.norm.ppf stats.pareto.cdf stats.pareto.pdf stats.pareto.sf
    stats.poisson.entropy stats.truncnorm.cdf stats.truncnorm.logpdf stats.truncnorm.pdf stats.truncnorm.sf
    stats.vonmises.logpdf stats.wrapcauchy.logpdf unique unwrap
"""

SPELLING = Spelling(
    array_module="anp",
    imports={
        "autograd": "import autograd",
        "anp": "import autograd.numpy as anp",
        **{name: f"from autograd.scipy import {name}" for name in SCIPY_MODULES},
    },
    dialects=("autograd", "numpy"),
    omits=frozenset(OMITS.split()),
)

FORWARD_PASS = """def forward(fn, args):
    pull, total = autograd.make_vjp(lambda xs: anp.sum(fn(*xs)))(tuple(args))
    return float(total), lambda: pull(1.0)"""
SCRIPTS = Scripts(
    forward_pass=FORWARD_PASS,
    derivatives={"reverse": "autograd.grad({})", "forward": "autograd.deriv({})"},
)

PROFILE = Profile(
    name="autograd",
    rank=3,
    spelling=SPELLING,
    scripts=SCRIPTS,
    numpy_hint=NumpyHint(
        words=("ArrayBox", "ndarray", "array element", "conversion"),
        advice="Arguments that are NumPy arrays or floats are differentiated with autograd, which needs "
        "autograd.numpy. For another framework, pass its arrays or name it with backend=.",
    ),
    recording_modes=("autograd-tape",),
)
