"""`powerctl study`."""

import inspect
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

from typer import Argument, Option

from powerctl.cli.options import Seed, compile_notice
from powerctl.studies import STUDIES

STUDY_HELP = "Run a seeded study, and write its tables and figures.\n\n\b\n" + "\n".join(
    f"{name:<12} {shows}" for name, shows in STUDIES.items()
)


def study(
    name: Annotated[str, Argument(help="One of the studies above.")] = "rounds",
    out: Annotated[Path, Option(help="The folder for the CSV and PNG files.")] = Path("results"),
    seed: Seed = 0,
    data: Annotated[
        str | None, Option(help="For studies that train: digits, a folder of IDX files, or an .npz file.")
    ] = None,
    drops: Annotated[
        int | None, Option(min=1, help="For studies over many random networks: how many.")
    ] = None,
) -> None:
    if name not in STUDIES:
        raise ValueError(f"unknown study {name!r}. Choose from: {', '.join(STUDIES)}")
    run = resolve_name(f"powerctl.studies.{name.replace('-', '_')}:run")
    given = {option: value for option, value in (("data", data), ("drops", drops)) if value is not None}
    if unused := given.keys() - inspect.signature(run).parameters.keys():
        raise ValueError(f"the study {name} takes no --{min(unused)}")
    out.mkdir(parents=True, exist_ok=True)
    with compile_notice():
        written = run(out, seed=seed, **given)
    print(*written, sep="\n")
