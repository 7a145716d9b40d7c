"""The settings that can change a verdict. They travel together to workers, replay commands and the run file."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is a keyword of `run_case`, and an option of `gradconform run` with the same name."""

    seed: int = 0
    examples: int = 0
    check: tuple[str, ...] = ()
    after_import: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Settings":
        """The settings among parsed options, where None means not given and a list is a repeated option."""
        given = {field.name: options[field.name] for field in fields(cls) if options.get(field.name) is not None}
        repeated: dict[str, Any] = {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
        return cls(**given | repeated)

    def keywords(self) -> dict[str, Any]:
        """The seed, and whatever else is not at its default."""
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return {name: getattr(self, name) for name in ("seed", *changed)}

    def arguments(self) -> list[str]:
        """The command-line arguments that give these settings."""
        return [
            argument
            for name, value in self.keywords().items()
            for item in (value if isinstance(value, tuple) else (value,))
            for argument in (f"--{name.replace('_', '-')}", str(item))
        ]
