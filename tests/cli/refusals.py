import socket
from contextlib import contextmanager

GREETER = "tests.cli.greeter:app"
WRONG_PASSWORD = "hunter2"


@contextmanager
def refusing_address():
    """An address of ours where nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def check_one_line(done, *said):
    """The command failed with one line that says so, and with no password in it."""
    assert done.returncode == 2, done.stderr
    (line,) = (done.stdout + done.stderr).splitlines()
    assert all(words in line for words in said), line
    assert WRONG_PASSWORD not in line
    assert "test-password" not in line
