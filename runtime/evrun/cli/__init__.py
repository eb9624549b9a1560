"""The entry point of the `evrun` command.

Each command is the function `command` of a module beside this one, and only the chosen one is
loaded. All slow imports are inside `main`, where Ctrl-C is caught.
"""

import gc
import sys

_INTERRUPTED = 130  # a shell's status for SIGINT


def main(arguments: list[str] | None = None) -> None:
    """Runs the given command line, or else that of this process, which must then exit."""
    try:
        try:
            _run(arguments)
        finally:
            if arguments is None:
                _exit_on_interrupt()
    except BaseException as error:
        if not _comes_from_interrupt(error):
            raise
        from evrun.cli.common.terminal import note

        note("interrupted")
        sys.exit(_INTERRUPTED)


def _run(arguments: list[str] | None) -> None:
    from evrun.importing import own_process_imports

    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with own_process_imports():
        from evrun.cli import app

        commands = app.load_commands(words)
        if arguments is None:
            gc.freeze()  # so that no collection visits the modules, not even those at the exit
    app.run(commands, words)


def _exit_on_interrupt() -> None:
    """The command has ended, and Python would print a traceback for one that came as it exits."""
    import signal

    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _comes_from_interrupt(error: BaseException | None) -> bool:
    """Python 3.11 wraps one that comes while it makes a class, and so do some imports."""
    while error and not isinstance(error, KeyboardInterrupt | SystemExit):
        error = error.__context__
    return isinstance(error, KeyboardInterrupt)
