"""The `foldin` command. Commands import what is heavy when they run, so that `--help` is quick."""

import typer

from foldin.cli import admin, backup, delete, quality, running, transfer
from foldin.cli.errors import explain_errors

app = typer.Typer(
    help="An online recommendation service. To see it at work on a real shop's data, run: foldin demo",
    epilog="Settings come from flags, FOLDIN_* variables and foldin.toml, in that order.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

app.callback()(admin.global_options)
app.command()(running.demo)
app.command()(running.up)
app.command()(running.serve)
app.command()(running.train)
app.command("import")(transfer.import_files)
app.command("export")(transfer.export_file)
app.command()(delete.delete)
app.command()(quality.evaluate)
app.command()(quality.tune)
app.command()(admin.status)
app.command()(admin.retrain)
app.command()(admin.rollback)
app.command()(admin.migrate)
app.command()(backup.backup)
app.command()(backup.restore)


def main() -> None:
    with explain_errors():
        app(prog_name="foldin")
