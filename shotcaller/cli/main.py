"""The `shotcaller` command. Each command imports its dependencies when it runs, so that `--help` is fast."""

import atexit
import gc
import sys
from collections.abc import Sequence

import typer

from flows.console import print_stderr
from flows.service.signals import install_termination_handlers
from fsl.errors import ShotcallerError
from shotcaller.cli.advise import advise_command
from shotcaller.cli.compare import compare_command
from shotcaller.cli.dashboard import serve_dashboard_command
from shotcaller.cli.export import export_command
from shotcaller.cli.prune import prune_command
from shotcaller.cli.report import report_command
from shotcaller.cli.review import review_command
from shotcaller.cli.run import run_command
from shotcaller.cli.runs import list_runs_command
from shotcaller.cli.score import score_command
from shotcaller.cli.serve import serve_command
from shotcaller.cli.study import study_command
from shotcaller.cli.tag import tag_command
from shotcaller.cli.teach import teach_command
from shotcaller.cli.verify import verify_command
from shotcaller.error_handling import convert_system_errors

PROGRAM_NAME = "shotcaller"
INTERRUPTED_EXIT_CODE = 130
ALLOCATIONS_PER_COLLECTION = 100_000

app = typer.Typer(
    help="Evaluate few-shot, multi-label audio classification.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    # Importing Rich's help formatter would slow `--help`.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("run")(run_command)
app.command("study")(study_command)
app.command("export")(export_command)
app.command("runs")(list_runs_command)
app.command("report")(report_command)
app.command("advise")(advise_command)
app.command("compare")(compare_command)
app.command("teach")(teach_command)
app.command("tag")(tag_command)
app.command("score")(score_command)
app.command("review")(review_command)
app.command("dashboard")(serve_dashboard_command)
app.command("serve")(serve_command)
app.command("prune")(prune_command)
app.command("verify")(verify_command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv`), and return its exit code.

    The code is 1 after an error, 2 after a usage error, 3 after a regression, and 130 after SIGINT, SIGTERM or SIGHUP.
    """
    install_termination_handlers()
    # Otherwise the objects of large libraries are scanned repeatedly during their import, and again at exit.
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    try:
        with convert_system_errors():
            exit_code: int = app(arguments, prog_name=PROGRAM_NAME, standalone_mode=False) or 0
    except typer.TyperException as error:
        print_stderr(_format_usage_error(error))
        return error.exit_code
    except ShotcallerError as error:
        print_stderr(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        exit_code = INTERRUPTED_EXIT_CODE
    if exit_code == INTERRUPTED_EXIT_CODE:
        print_stderr("Stopped.")
    return exit_code


def _format_usage_error(error: typer.TyperException) -> str:
    context = getattr(error, "ctx", None)
    command_path = context.command_path if context else PROGRAM_NAME
    return f"{command_path}: {error.format_message()}\nSee: {command_path} --help"


if __name__ == "__main__":
    sys.exit(main())
