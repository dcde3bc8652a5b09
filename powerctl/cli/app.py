"""The list of commands."""

import typer

from powerctl.cli.compare import compare
from powerctl.cli.options import with_groups
from powerctl.cli.solve import solve
from powerctl.cli.study import STUDY_HELP, study
from powerctl.cli.train import train

app = typer.Typer(
    help="Provably optimal power control for federated learning over wireless networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(with_groups(solve))
app.command()(with_groups(compare))
app.command()(with_groups(train))
app.command(help=STUDY_HELP)(study)
