"""A notebook of notes and tasks, kept as Markdown. Each session is one notebook.

    onceward run examples.notebook:app --bootstrap localhost:9092 --journal sqlite:///notebook.db
    onceward schema examples.notebook:app

notebook.toml says what an entity may hold. The handlers see only commands that keep to it.
"""

from pathlib import Path
from typing import Any

from onceward import App, Context, NoOp, Refuse
from onceward_contracts.problem import suggest
from onceward_contracts.schema import Change, Entity, Field, Fields, Ref, Relation, Schema

notebook = Schema.from_toml(Path(__file__).with_suffix(".toml"))
origin = Fields({"via": Field("enum", values=["agent", "import", "person"], description="Who wrote the command.")})

app = App("notebook")


@app.command("add", effects="state", schema=notebook.create, metadata=origin)
async def add(ctx: Context, entity: Entity) -> dict[str, Any] | NoOp:
    """Add a note or a task."""
    if str(entity.ref) in ctx.state:
        raise Refuse("ALREADY_EXISTS", f"{entity.ref} exists. Send 'edit' to change it.", {"entity": str(entity.ref)})
    return save(ctx, entity)


@app.command("edit", effects="state", schema=notebook.update, metadata=origin)
async def edit(ctx: Context, change: Change) -> dict[str, Any] | NoOp:
    """Change an entity's title, metadata or sections."""
    return save(ctx, load(ctx, change.ref).updated(change))


@app.command("link", effects="state", schema=notebook.relate, metadata=origin)
async def link(ctx: Context, relation: Relation) -> dict[str, Any] | NoOp:
    """Relate one entity to another."""
    load(ctx, relation.target)
    return save(ctx, load(ctx, relation.source).related(relation))


@app.command("read", effects="state")
async def read(ctx: Context, ref: Ref) -> NoOp:
    """Get an entity as Markdown."""
    return NoOp({"markdown": notebook.render(load(ctx, ref))})


def load(ctx: Context, ref: Ref) -> Entity:
    name = str(ref)
    if name not in ctx.state:
        near = suggest(name, ctx.state)
        hint = f"Did you mean {near}?" if near else "Send 'add' first."
        raise Refuse("NO_SUCH_ENTITY", f"There is no such entity. {hint}", {"suggestion": near})
    return notebook.parse(ctx.state[name])


def save(ctx: Context, entity: Entity) -> dict[str, Any] | NoOp:
    name, markdown = str(entity.ref), notebook.render(entity)
    result = {"markdown": markdown, "warnings": entity.warnings}
    if ctx.state.get(name) == markdown:
        return NoOp(result)
    ctx.state[name] = markdown
    ctx.emit("saved", {"entity": name, "via": ctx.metadata.get("via")})
    return result
