"""`tokpool run`: an unchanged program, with `tokpool.patch()` in each of its Python processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def run(command: list[str]) -> int:
    paths = [str(Path(__file__).absolute().with_name("startup")), os.environ.get("PYTHONPATH")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    try:
        return _become(command, env)
    except OSError as error:
        hint = f"; try `tokpool run python {command[0]}`" if command[0].endswith(".py") else ""
        print(f"tokpool: cannot run {command[0]}: {error.strerror}{hint}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does


def _become(command: list[str], env: dict[str, str]) -> int:
    """The program takes this process over, so signals and the exit status are its own."""
    if sys.platform == "win32":
        # There it has to be a child, which the console tells of Ctrl-C too.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=env)
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, env)
