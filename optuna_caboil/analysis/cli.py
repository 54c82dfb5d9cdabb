"""The ``caboil-report`` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from optuna_caboil.analysis import _load_api
from optuna_caboil.analysis.records import DEFAULT_PATIENCE
from optuna_caboil.analysis.text import printable
from optuna_caboil.study.databases import local_path
from optuna_caboil.study.passwords import hide_passwords, without_secrets

_EXAMPLES = """examples:
  caboil-report results
  caboil-report sqlite:///studies.db --target 0.85 --target 0.88 --baseline tpe
  caboil-report results --study NAME --trial 12
  caboil-report results/report/trials.csv --out redrawn
"""


def main(arguments: Sequence[str] | None = None) -> int:
    # The parser's errors repeat a misplaced argument, which may be the storage's URL.
    typed = list(sys.argv[1:] if arguments is None else arguments)
    shown = list(map(without_secrets, typed))
    options = _parser().parse_args(shown)
    options.source = typed[shown.index(options.source)]
    try:
        _load_api()
        _run(options)
    except BrokenPipeError:  # The reader has seen enough, as `head` has.
        return 1
    except (ImportError, OSError, ValueError) as error:
        print(f"caboil-report: {printable(hide_passwords(str(error)))}", file=sys.stderr)
        return 1
    return 0


def _run(options: argparse.Namespace) -> None:
    from optuna_caboil.analysis._report import Report
    from optuna_caboil.analysis._sources import read_source

    reading = read_source(options.source, options.study)
    report = Report(reading, options.target, options.baseline, options.trial, options.patience)
    print(report.summary(), end="\n\n", flush=True)
    source_file = local_path(options.source)
    out = options.out or (source_file.parent if source_file else Path()) / "report"
    try:
        written = report.write(out)
    except OSError as error:
        raise OSError(f"Cannot write the report to {out}: {error}") from None
    print(f"Wrote {written[-1]}, and {len(written) - 1} files of tables and figures beside it.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="caboil-report",
        description="Write a report on Optuna studies: the winner, its gain, and what it cost.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    sources = "a results folder, an SQLite or journal file, a storage URL, or a report's trials.csv"
    add("source", metavar="SOURCE", help=f"{sources}; it is never changed")
    add("--out", type=Path, metavar="DIR", help="where to write (default: report, by the source)")
    cost = "also say what it cost to reach these scores (default: the task's targets)"
    add("--target", type=float, action="extend", nargs="+", default=[], metavar="SCORE", help=cost)
    add("--baseline", metavar="METHOD", help="the method to test the others against")
    add("--study", action="append", default=[], metavar="NAME", help="only this study; repeatable")
    add("--trial", type=int, metavar="NUMBER", help="the trial to detail (default: the best)")
    plateau = "validations without improvement that make a plateau (default: %(default)s)"
    add("--patience", type=int, default=DEFAULT_PATIENCE, metavar="N", help=plateau)
    return parser
