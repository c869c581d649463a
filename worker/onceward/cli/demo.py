"""The `demo` command."""

from rich.console import Console

from ..settings import Settings
from .base import CONNECTION, FAILED, SECURITY, command
from .interrupts import until_interrupted


@command("demo", "session_seconds")
async def demo(settings: Settings) -> int:
    """Kill a worker while it charges cards, and see that nothing happens twice. It needs no servers.

    With --bootstrap and --journal it runs on yours, in topics and a schema that it makes and then removes.
    """
    return await until_interrupted(_run(settings))


async def _run(settings: Settings) -> int:
    from ..demo.show import show

    names = settings.model_fields_set & {*CONNECTION, *SECURITY, "session_seconds"}
    given = {name: getattr(settings, name) for name in names}
    if "oauth_token" in given:
        # By name, since the workers import it for themselves.
        given |= settings.model_dump(mode="json", include={"oauth_token"})
    return 0 if await show(given, Console(highlight=False)) else FAILED
