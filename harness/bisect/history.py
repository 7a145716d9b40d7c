"""What a search needs from the thing that it searches: a package's releases, or a repository's commits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime

from gradconform.bisect.environment import Environment
from gradconform.bisect.search import Boundary, Judge


class History(ABC):
    """The versions from an old end to a new one."""

    name: str
    unit: str  # "release" or "commit"
    old: str
    new: str
    between: int  # how many versions lie between the ends
    own_packages: Sequence[str] = ()  # installed packages that are the subject, and so not its dependencies

    @abstractmethod
    def identity(self, version: str) -> object:
        """JSON data that changes whenever the installed version might."""

    @abstractmethod
    def install(self, version: str, environment: Environment, others: Sequence[str]) -> datetime | None:
        """Install a version with these other requirements, and return the dependencies' date. Raises Untestable."""

    @abstractmethod
    def search(self, judge: Judge) -> Boundary:
        """Narrow the ends down to a boundary."""

    @abstractmethod
    def label(self, version: str) -> str:
        """The version as it is shown to the user."""

    def short(self, version: str) -> str:
        """The version as one would type it."""
        return version

    def title(self, version: str) -> str:
        """The label, with whatever else helps to recognise the version."""
        return self.label(version)

    def notes(self, boundary: Boundary) -> list[str]:
        """What else the user should know in order to read the boundary."""
        return []
