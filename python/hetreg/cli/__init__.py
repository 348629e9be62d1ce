"""The command line. Commands import their work when they run, so `--help` is quick."""

import io
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, Parameter

from hetreg._core import __version__
from hetreg.errors import InputError, wording_for_command_line

COMMANDS = {
    "quantile": "Quantile regression on a table or a whole genome, with prior knowledge.",
    "scan": "Test each variant on its own, for the mean and for quantiles.",
    "multisource": "Bayesian quantile regression across cohorts, with influence diagnostics.",
    "subgroups": "Find hidden subgroups whose effects differ.",
    "network": "Gene networks that vary across a tissue.",
    "predict": "Score a table or genotypes with a saved model.",
    "demo": "Run all four methods on simulated files.",
}

app = App(
    name="hetreg",
    help="Sparse regression for heterogeneous biomedical data.",
    version=__version__,
    default_parameter=Parameter(consume_multiple=True, negative_iterable=(), negative_none=()),
    result_action="return_value",
)
for position, (name, description) in enumerate(COMMANDS.items()):
    app.command(f"hetreg.cli.{name}:{name}", name=name, help=description, sort_key=position)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. A user's mistake is a message, not a traceback."""
    from hetreg.cli.results import command_line

    words = list(sys.argv[1:] if arguments is None else arguments)
    command_line.set(words)
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it lacks Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with wording_for_command_line(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"hetreg: warning: {message}", file=sys.stderr)
            app(words)
    except (InputError, OSError, MemoryError) as error:
        message = ". ".join([str(error) or "out of memory", *getattr(error, "__notes__", [])])
        print(f"hetreg: error: {message}", file=sys.stderr)
        return 1
    return 0
