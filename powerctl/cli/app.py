"""The list of commands."""

from typing import Any

import typer
from typer.core import TyperCommand

from powerctl.cli.compare import compare
from powerctl.cli.options import with_groups
from powerctl.cli.solve import solve
from powerctl.cli.study import STUDY_HELP, study
from powerctl.cli.train import train
from powerctl.cli.verify import verify

# With Click 8.5, Typer drops an argument's own help.
_TERMS = (
    "GAINS is a file of AP × user gains in dB: CSV, TSV, text, .npy, .npz or .mat. "
    "Without it, the network is a random drop.\n\n"
    "VALUES is one number, numbers with commas between, or a file of numbers."
)


class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        # Some versions of Typer escape "[default:" for Rich, even in plain help.
        return super().get_help(ctx).replace("\\[", "[")


app = typer.Typer(
    help="Provably optimal power control for federated learning over wireless networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in solve, compare, train:
    app.command(cls=_Command, epilog=_TERMS)(with_groups(command))
app.command(cls=_Command)(verify)
app.command(cls=_Command, help=STUDY_HELP)(study)
