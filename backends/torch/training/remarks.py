"""The notes on a recorded step: what its verdict takes as meant, and what it could not have seen."""

import math
from collections.abc import Collection, Iterator, Sequence

from gradconform.backends.torch.recording.nodes import Site
from gradconform.backends.torch.training.account import Account
from gradconform.core.contract.results import listed


def remarks(
    accounts: Sequence[Account],
    stops: Collection[Site],
    scale: float,
    zeros: list[str],
    unused: list[str],
    *,
    is_pass: bool,
) -> Iterator[str]:
    """`zeros` are the parameters whose gradient is rightly zero, and `unused` those that no loss reads."""
    if stops:
        yield f"Held fixed, since no gradient is meant to pass: {listed(list(map(str, stops)))}."
    yield from on_clipping([one.clip for account in accounts for one in account.parameters.values()])
    if scale != accounts[0].losses[-1].loss_scale:
        yield f"The gradients are divided by {scale:g} before the step, which is taken for a loss scale or a count."
    yield from _on_tokens(accounts)
    if is_pass and zeros:
        yield f"The gradient of {listed(zeros)} is rightly zero at this step, which would hide a wrong factor in it."
    if is_pass and unused:
        yield f"The optimiser holds {listed(unused)}, which this step's loss does not use."


def on_clipping(clips: Sequence[Site | None]) -> Iterator[str]:
    if ways := dict.fromkeys(clip.what for clip in clips if clip):
        yield f"The gradient is clipped {' and '.join(ways)}. It is judged as it would be without that."


def _on_tokens(accounts: Sequence[Account]) -> Iterator[str]:
    """The gradient is right for the losses, but they do not add up to the mean over the tokens."""
    for account in accounts:
        means = [loss for loss in account.losses if loss.weighting.is_mean and loss.weighting.tokens is not None]
        counts, weights = [loss.weighting.tokens for loss in means], {math.prod(one.weighting.factors) for one in means}
        if len(set(counts)) > 1 and len(weights) == 1 and len({loss.place for loss in means}) == 1:
            yield (
                f"The batches of this step have {listed(list(map(str, counts)))} tokens but equal weight, so a token "
                "counts for more in a smaller batch. To match one large batch, sum each loss and divide by the total."
            )
            return
