"""What a reproducer is made from."""

from dataclasses import dataclass

from gradconform.profiles import PROFILES

# By framework, for those that scripts can be written for.
SCRIPTS = {name: profile.scripts for name, profile in PROFILES.items() if profile.scripts}


@dataclass(frozen=True)
class Witness:
    """Code that has been seen to show a fault, and the two answers that it gave."""

    framework: str
    subject: str  # what the answers are, such as "the slope of along(t) at 0, by reverse mode"
    code: str  # definitions
    observed_code: str  # expressions
    right_code: str
    observed: float | str
    right: float | str
    error: float = 0.0  # of `right`, where differences gave it
