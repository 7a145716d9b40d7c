"""A result as plain text."""

from gradconform.core.results import Finding, Result

DIGITS = 8  # enough to show the smallest difference that is ever reported


def describe(result: Result) -> str:
    """Every finding of a result, or the reason for its status, and what was left unchecked."""
    lines = [line for finding in result.findings for line in describe_finding(finding, result.version)]
    if not lines:
        lines = [_heading(result.status, result.case, result.version)]
        lines += _indent(result.reason) + _indent(result.traceback)
        if result.checked and result.status == "pass":
            groups = dict.fromkeys(probe.partition(":")[0] for probe in result.checked)
            lines.append(f"  Checked: {', '.join(groups)}")
        lines += [f"  Not checked: {probe} ({why})" for probe, why in result.not_checked.items()]
    if result.replay and result.status != "pass":
        lines.append(f"  Replay: {result.replay}")
    return "\n".join(lines)


def describe_finding(finding: Finding, version: str = "") -> list[str]:
    """The lines for one finding: where, the numbers, what they mean, and what to do."""
    lines = [_heading(finding.kind, place(finding), version)]
    numbers = {finding.observed_by: finding.observed, **finding.evidence, finding.expected_by: finding.expected}
    rows = {label: f"{number + 0.0: .{DIGITS}g}" for label, number in numbers.items() if number is not None}
    if finding.bound and finding.expected_by in rows:
        rows[finding.expected_by] += f" ± {finding.bound:.0e}"
    width = max(map(len, rows), default=0)
    lines += [f"  {label:<{width}}  {number}" for label, number in rows.items()]
    lines += _indent(finding.message)
    if finding.location:
        lines.append(f"  {finding.location}   {finding.code or ''}".rstrip())
    if finding.operation:
        lines.append(f"  Operation: {finding.operation}")
    return lines + _indent(finding.advice)


def place(finding: Finding) -> str:
    """The argument entry and output entry that a finding is about."""
    argument = entry(finding.argument, finding.index) if finding.argument else ""
    if argument and finding.output == "output":
        return argument
    return " -> ".join(part for part in (argument, finding.output) if part)


def entry(path: str, index: tuple[int, ...] | None) -> str:
    """A path with its index, as one would write it in Python."""
    return f"{path}[{', '.join(map(str, index))}]" if index else path


def _heading(label: str, subject: str, version: str) -> str:
    return "  ".join(part for part in (label, subject, f"({version})" if version else "") if part)


def _indent(text: str) -> list[str]:
    return [f"  {line}" for line in text.splitlines()]
