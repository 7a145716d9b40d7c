"""`gradconform list`: the cases that `run` would take, with their backends."""

import argparse
from typing import Any

from gradconform.cli import exit_codes
from gradconform.cli.options import add_case_options, apply_defaults, chosen_cases
from gradconform.core.contract.errors import UsageError
from gradconform.planning.plan import Listing
from gradconform.planning.settings import Settings
from gradconform.reports.run import plural
from gradconform.reports.text import one_line
from gradconform.run.loading import suite_names
from gradconform.run.registry import backend_target, backend_targets, framework_of, is_installed
from gradconform.workers.pool import Pool


def add_parser(subparsers: Any) -> None:
    """Register the command."""
    parser = subparsers.add_parser(
        "list",
        help="show the available cases, suites and backends",
        description="Show the cases that `run` would check, and list the built-in suites and the backends.",
    )
    add_case_options(parser)
    parser.set_defaults(handler=list_cases)


def list_cases(args: argparse.Namespace) -> int:
    """Print one line for each case, then the suites and backends."""
    asked_for = args.backends or []
    for name in asked_for:
        backend_target(name)
    apply_defaults(args)
    with Pool(Settings(seed=args.seed), args.timeout) as pool:
        found = pool.survey(args.paths, args.suites)
    cases = [case for case in chosen_cases(found, args.expression) if not asked_for or {*asked_for} & {*case.allowed}]
    rows = [[one_line(case.id), ", ".join(case.named or ["any backend"]), one_line(_about(case))] for case in cases]
    id_width, backends_width = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for name, backends, about in rows:
        print(f"{name:<{id_width}}  {backends:<{backends_width}}  {about}".rstrip())
    print(f"\n{plural(len(cases), 'case')}")
    print(f"Suites: {', '.join(suite_names())}")
    names = sorted(backend_targets())
    print(f"Backends: {', '.join(filter(is_installed, names)) or 'none'}")
    if missing := [name for name in names if not is_installed(name)]:
        frameworks = dict.fromkeys(map(framework_of, missing))
        print(f"Not installed: {', '.join(missing)} (pip install {' '.join(frameworks)})")
    for line in found.warnings:
        print(one_line(line))
    if found.broken:
        raise UsageError("\n".join(found.broken.values()))
    return exit_codes.AS_EXPECTED


def _about(case: Listing) -> str:
    role = {"reproduction": "planted", "user": "", "conformance": ""}.get(case.role, case.role.replace("-", " "))
    label = " ".join(filter(None, [role, case.must_find, "skipped" * bool(case.marked.skip)]))
    return f"[{label}] {case.summary}" if label else case.summary
