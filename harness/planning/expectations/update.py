"""Bringing an expectation file into line with a run, keeping every comment and all that the run did not test."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from gradconform.core.contract.errors import UsageError
from gradconform.planning import toml_files
from gradconform.planning.expectations.entries import HEADER, KIND, SCHEMA, Entry, parse_entries, version_of
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Origin, Task, family_of
from gradconform.reports.outcomes import diagnosis, error_pattern
from gradconform.reports.output import Output
from gradconform.reports.run import Record
from gradconform.reports.text import one_line

NEW_FILE = f"# Known failures, for `gradconform run --expect`.\nschema = {SCHEMA}\n"
# Strings are matched too, so that a # inside one is not taken for a comment.
STRING_OR_COMMENT = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|(#[^\n]*)''', re.S
)


@dataclass(frozen=True)
class Update:
    """What one run has to say about a file."""

    path: Path
    packages: Mapping[str, str]
    records: Sequence[Record]
    origins: Mapping[str, Origin]  # by case id
    not_run: Sequence[Task]  # what -k, --backend or --shard left out
    # Whether a finding's entry is to cover every variant of its case, since another run may meet it in another one.
    covers_variants: bool = False

    def write(self) -> tuple[int, int]:
        """Change the file. Returns how many case names were removed, and how many results were added."""
        original = toml_files.read_text(self.path) if self.path.exists() else ""
        text, removed = self._prune(original.replace("\r\n", "\n") or NEW_FILE)
        judge = Judge(parse_entries(text, self.path), self.packages)
        news = [one for one in self.records if judge.record(one.result, self.origins[one.result.case]).unexpected]
        news = [record for record in news if diagnosis(record.result) != "inconclusive"]
        if news:
            text = "\n".join([text.rstrip("\n") + "\n", *self._tables(self._with_overridden(news), judge)])
        parse_entries(text, self.path)  # an inline `expect = [...]` cannot be added to, and must not be spoilt
        if removed or news or not original:
            Output(self.path, KIND).write(text.replace("\n", "\r\n") if "\r\n" in original else text)
        return removed, len(news)

    def _prune(self, text: str) -> tuple[str, int]:
        """The text without the case names that this run disproves."""
        entries = parse_entries(text, self.path)
        starts = [header.start() for header in HEADER.finditer(text)]
        if len(starts) != len(entries):
            raise UsageError(f"{self.path} cannot be updated: start each entry, and nothing else, with [[expect]]")
        head, *tables = [text[start:end] for start, end in zip([0, *starts], [*starts, len(text)], strict=True)]
        judge = Judge(entries, self.packages)
        held: dict[Entry | None, list[Record]] = defaultdict(list)
        for record in self.records:
            held[judge.entry_for(record.result, self.origins[record.result.case])].append(record)
        dropped = [[name for name in one.cases.texts if self._disproves(one, name, held[one])] for one in entries]
        return "".join([head, *map(_without, tables, entries, dropped)]), sum(map(len, dropped))

    def _disproves(self, entry: Entry, name: str, held: list[Record]) -> bool:
        """Whether the entry is wrong for every result that this name matches, and could match no others."""
        pattern = entry.cases.only(name)
        matched = [record for record in held if pattern.match(record.result.case)]
        if not matched or not all(_contradicts(record, entry) for record in matched):
            return False
        if any(pattern.match(task.case.id) and entry.backends.match(task.backend) for task in self.not_run):
            return False
        named = {backend for backend in entry.backends.texts if "*" not in backend}
        one_release = all(one.operator == "==" and "*" not in one.version for one in entry.versions or ())
        return one_release and named <= {record.result.backend for record in matched}

    def _is_general(self, record: Record) -> bool:
        return self.covers_variants and record.result.status == "fail"

    def _with_overridden(self, news: list[Record]) -> list[Record]:
        """An entry for every variant overrides the earlier ones of its case, so their failures are listed again."""
        families = {family_of(record.result.case) for record in news if self._is_general(record)}
        failures = (one for one in self.records if one.result.status in ("fail", "error"))
        again = [one for one in failures if family_of(one.result.case) in families and one not in news]
        return sorted([*news, *again], key=lambda record: not self._is_general(record))

    def _tables(self, records: Sequence[Record], judge: Judge) -> list[str]:
        """New entries, with the variants of one case together where they agree."""
        groups: dict[tuple[str, ...], list[Record]] = defaultdict(list)
        for record in records:
            result, origin = record.result, self.origins[record.result.case]
            # A built-in case's result is the framework's doing, and an overridden range still holds for other releases.
            overridden = judge.entry_for(result, origin)
            package = overridden.package if overridden else ""
            versioned = origin.suite or (overridden and overridden.versions)
            version = version_of(result, self.packages, package) if versioned else None
            pin = f"=={version.public}" if version else ""
            error = one_line(error_pattern(result)).strip() if result.status == "error" else ""
            kind = "" if self._is_general(record) else diagnosis(result)
            groups[family_of(result.case), kind, result.backend, pin, package, error].append(record)
        return [_table(members, self._is_general(members[0]), *key[2:]) for key, members in groups.items()]


def _contradicts(record: Record, entry: Entry) -> bool:
    return record.result.status in ("pass", "fail", "error") and not entry.allows(record.result)


def _without(table: str, entry: Entry, names: list[str]) -> str:
    """The text of one entry without these case names. Any comment that goes with them is kept beneath it."""
    if not names:
        return table
    kept = ""
    if set(names) != set(entry.cases.texts):
        document = tomlkit.parse(table)
        cases = document["expect"][0]["case"]
        for position in reversed(range(len(cases))):
            if (cases[position] if entry.cases.is_exact else cases[position].strip()) in names:
                del cases[position]
        kept = tomlkit.dumps(document).rstrip("\n") + "\n"
    lost = Counter(_comments(table)) - Counter(_comments(kept))
    text = kept + "".join(f"{comment}\n" for comment in lost.elements())
    return text + "\n" * (bool(text) and table.endswith("\n\n"))


def _comments(text: str) -> list[str]:
    return [match[1] for match in STRING_OR_COMMENT.finditer(text) if match[1]]


def _table(records: list[Record], is_general: bool, backend: str, versions: str, package: str, error: str) -> str:
    first = records[0].result
    names = [f"{family_of(first.case)}/*"] if is_general else [record.result.case for record in records]
    kind, *others = dict.fromkeys(diagnosis(record.result) for record in records)
    cases = tomlkit.array().multiline(True)
    cases.extend(names)
    reason = first.findings[0].message if first.findings else first.reason
    keys = {
        "case": names[0] if len(names) == 1 else cases,
        "exact": not is_general and any("*" in name or name != name.strip() for name in names),
        "backend": backend,
        "package": package,
        "versions": versions,
        "kind": [kind, *others] if others else kind,
        "error": error,
        "reason": one_line(reason.strip().partition("\n")[0]) or f"The result is now {kind}.",
    }
    return "[[expect]]\n" + tomlkit.dumps({key: value for key, value in keys.items() if value})
