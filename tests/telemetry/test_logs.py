"""Logs as a collector and a person get them."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

HOSTILE = "x\x1b[2J\r\n12:00:00 ERROR forged\x00\u202e\ud800é"
SCRIPT = f"""
import logging, sys
from onceward.telemetry import logs
logs.configure(*sys.argv[1:])
log = logging.getLogger("shop")
log.debug("Unseen.")
log.info("Said %s", {HOSTILE!a}, extra={{"cents": 12}})
log.info("Odd.", extra={{"ratio": float("nan")}})
log.error("Failed.", exc_info=ValueError({HOSTILE!a}))
logging.getLogger("aiokafka.producer").error("A whole record.")
"""


def piped(*arguments):
    return subprocess.run([sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True, check=True).stderr


def test_a_pipe_gets_one_json_object_a_line():
    output = piped()
    assert output.isascii()
    said, odd, failed = map(json.loads, output.splitlines())
    assert said.pop("time").endswith("+00:00")
    assert said == {"level": "info", "logger": "shop", "message": f"Said {HOSTILE}", "cents": 12}
    assert odd["ratio"] == "nan"
    assert failed["exception"] == f"ValueError: {HOSTILE}"


def test_a_terminal_gets_lines_that_users_text_cannot_forge_or_repaint():
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", SCRIPT], stderr=theirs, check=True)
    os.close(theirs)
    output = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            output += chunk
    lines = output.decode().split("\r\n")[:-1]
    assert all(line.isprintable() for line in lines)
    records = [line.split(maxsplit=2)[1:] for line in lines if not line.startswith(" ")]
    assert records == [["INFO", r"Said x\x1b[2J\r"], ["INFO", "Odd."], ["ERROR", "Failed."]]
    assert lines[1] == r"    12:00:00 ERROR forged\x00\u202e\ud800é"


def test_the_level_and_form_can_be_chosen():
    output = piped("debug", "text")
    assert output.splitlines()[0].split()[1:] == ["DEBUG", "Unseen."]
    assert "A whole record" not in output
