"""What is run on each version."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from gradconform.run.loading import suite_names


@dataclass(frozen=True, kw_only=True)
class Question:
    """The case, the pytest test or the training script to run, and how."""

    path: str  # a file, a folder, the id of a built-in case or of its suite, or FILE::TEST
    expression: str | None  # as for -k
    backend: str  # empty for a test that is left to choose its own
    backend_target: str  # the import string
    seed: int
    upgrade: bool = False  # whether gradconform judges the test's calls of the frameworks' own checkers
    steps: Sequence[int] = ()  # If there are any, the path is a training script, and these steps of it are watched.
    arguments: Sequence[str] = ()  # of that script

    @property
    def file(self) -> str:
        """The path without the name of any test."""
        return self.path if os.path.exists(self.path) else self.path.partition("::")[0]

    @property
    def node(self) -> str:
        """The rest, which is `::TEST` for a pytest test and otherwise empty."""
        return self.path.removeprefix(self.file)

    @property
    def is_builtin(self) -> bool:
        """Whether the path is the id of a built-in case or suite, and not a file or folder."""
        return not os.path.exists(self.file) and not self.node and self.path.partition("/")[0] in suite_names()
