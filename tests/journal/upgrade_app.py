"""An app whose workers upgrade a journal in many small steps."""

import os

from onceward import App
from onceward_journal.upgrade import commands

commands.COMMANDS_PER_STEP = 2
app = App(os.environ["TEST_APP"])


@app.command("note", effects="state")
async def note(ctx):
    return "ran"
