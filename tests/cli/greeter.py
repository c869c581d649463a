import os

from onceward import App

app = App(os.environ["TEST_APP"])


@app.command("greet")
async def greet(ctx, name: str):
    return f"Hello, {name}."
