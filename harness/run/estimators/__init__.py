"""Judging a random function by its mean gradient."""

from dataclasses import replace

from gradconform.core.attempt import Attempt
from gradconform.core.checks import trainables
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Claim, Evidence, Noted, Unresolved, findings_of, verdict
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Result, listed
from gradconform.run.estimators.bias import Bias

DEFAULT_BUDGET = 40_000  # calls: about 40 times what the estimator of benchmarks/estimators.py needs
CONFIDENCE = (
    "The mean gradient was judged, over {count:,} draws. With 99% confidence, any bias is below {share:.1%} of the "
    "gradient, in each direction that was tried. No other check was made."
)
NOT_RANDOM = (
    "The function gives the same result in every draw. If it seeds a generator or makes a key itself, take that out, "
    "or pass the key as an argument. If it is not random, check it without in_expectation=."
)


def fitted(options: Options) -> tuple[Options, list[Unresolved]]:
    """The options with a budget, and without what a whole run has asked of every case but a mean cannot give."""
    asked = {"searched inputs": options.examples, "import-interference": options.after_import}
    left_out = [Unresolved(Claim(name), "only the mean of the gradient is judged") for name in asked if asked[name]]
    return replace(options, budget=options.budget or DEFAULT_BUDGET, examples=0, after_import=()), left_out


class InExpectation(Attempt):
    def _examine(self, trial: Trial) -> Result:
        evidence = self._evidence or [*trainables.check(trial), *_mean_gradient(trial)]
        result = verdict(trial.claims(), evidence)
        return replace(result, checked=tuple("mean gradient" if name == "reverse" else name for name in result.checked))


def _mean_gradient(trial: Trial) -> list[Evidence]:
    try:
        bias = Bias(trial)
        if not bias.is_random():
            raise Refusal(NOT_RANDOM)
        evidence = bias.evidence()
    except Refusal as refusal:
        return [Unresolved(claim, summarise(refusal)) for claim in trial.claims()]
    notes = []
    if result := verdict(trial.claims(), evidence):
        notes.append(CONFIDENCE.format(count=bias.count, share=max(result.resolution.values())))
        if zero := [path for path, share in result.resolution.items() if not share]:
            notes.append(f"In no draw had {listed(zero)} a gradient or an effect.")
    if trial.binding.data and not findings_of(evidence):
        paths = listed([trial.binding.paths[i] for i in trial.binding.data])
        notes.append(f"Taken as data, since it requires no gradient: {paths}.")
    return [*evidence, *(Noted(Claim("draws"), note) for note in notes)]
