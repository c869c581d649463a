"""Tells the story in a terminal as it happens. Every figure is counted from the run."""

import time
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .audit import Audit
from .stage import open_stage
from .story import Caught, Story

_STYLES: dict[str | None, str] = {"applied": "green", "not_applied": "yellow"}


async def show(given: dict[str, Any], console: Console) -> bool:
    """Whether the bank's ledger bore out every answer."""
    began = time.monotonic()
    async with open_stage(given) as stage, Story.on(stage) as story:
        console.print("\n  [bold]Onceward:[/] kill a worker while it charges cards, then read the ledger.\n")
        bank = "outside the workers; it charges as often as it is asked"
        for label, text in {"Broker": stage.broker, "Journal": stage.journal, "Bank": bank}.items():
            console.print(Text.assemble((f"  {label:9}", "dim"), text))
        console.print()
        await _tell(story, console)
        audit = story.audit()
    console.print(Padding(_verdicts(story.caught, audit), (1, 0, 1, 2), expand=False))
    console.print(
        f"  Answers  [bold]{audit.count('applied')}[/] applied and [bold]{audit.count('not_applied')}[/] not_applied, "
        f"for {len(audit.payments)} payments in {audit.deliveries} deliveries"
    )
    console.print(f"  Ledger   [bold]{audit.charges.total()}[/] charges, [bold]{audit.charged_twice()}[/] made twice\n")
    breaches = audit.breaches()
    for breach in breaches:
        console.print(Text(f"  BREACH: {breach}", "bold red"))
    if not breaches:
        seconds = time.monotonic() - began
        console.print(
            f"  [bold green]Nothing happened twice, and the ledger bears out every answer.[/] ({seconds:.0f} s)"
        )
    console.print()
    return not breaches


async def _tell(story: Story, console: Console) -> None:
    with console.status(" Worker A is joining its group and charging...", spinner_style="cyan"):
        await story.charge_calmly()
    charged, deliveries = len(story.bank.ledger), len(story.deliveries)
    console.print(
        f"  [cyan]1[/]  Worker A (pid {story.worker.pid}) made {charged} charges from {deliveries} deliveries."
    )

    await story.kill_mid_flight()
    hanging = len(story.bank.stalled)
    console.print(
        f"  [cyan]2[/]  A got [bold red]SIGKILL[/], with {hanging} calls at the bank "
        f"and {len(story.caught) - hanging} payments queued."
    )

    before = len(story.deliveries)
    with console.status(" Worker B is waiting for Kafka to give A up...", spinner_style="cyan"):
        await story.take_over()
    again = len(story.deliveries) - before
    console.print(f"  [cyan]3[/]  Worker B (pid {story.worker.pid}) took over, and all {again} payments came again.")


def _verdicts(caught: dict[str, Caught], audit: Audit) -> Table:
    table = Table(
        *("Payment", "When A died, it was", "B's answer", "Epoch", "Ledger"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        border_style="dim",
    )
    for payment in sorted(caught, key=lambda payment: list(Caught).index(caught[payment])):
        answer, charges = audit.verdicts.get(payment), audit.charges[payment]
        disposition = answer.disposition_kind if answer else None
        table.add_row(
            payment,
            caught[payment].value,
            Text(disposition or "none", _STYLES.get(disposition, "red")),
            str(answer.lease_epoch if answer else ""),
            {0: "[yellow]no charge", 1: "[green]charged once"}.get(charges, f"[red]{charges} charges"),
        )
    return table
