"""SQL from outside an event loop."""

import asyncio

import asyncpg


def rows(url: str, *statements: str) -> list[asyncpg.Record]:
    """Run each statement, and return the rows of the last."""

    async def run() -> list[asyncpg.Record]:
        connection = await asyncpg.connect(url)
        try:
            return [await connection.fetch(statement) for statement in statements][-1]
        finally:
            await connection.close()

    return asyncio.run(run())


def sql(url: str, *statements: str) -> object:
    """Run each statement, and return the first value of the last."""
    found = rows(url, *statements)
    return found[0][0] if found else None
