"""Asks a process's `--http` port, as a kubelet and Prometheus do."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.rig import eventually
from tests.servers import free_port


class Port:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"

    async def get(self, path):
        """The status and the text. The status is 0 while nothing listens."""
        try:
            async with aiohttp.request("GET", f"http://{self.address}{path}") as reply:
                return reply.status, await reply.text()
        except aiohttp.ClientConnectionError:
            return 0, ""

    async def until(self, path, status, saying=""):
        async def is_so():
            got, text = await self.get(path)
            return got == status and saying in text

        await eventually(is_so)

    async def samples(self):
        _, page = await self.get("/metrics")
        return [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    async def values(self, name, **labels):
        return [s.value for s in await self.samples() if s.name == name and labels.items() <= s.labels.items()]

    async def until_values(self, expected, name, **labels):
        async def is_so():
            return await self.values(name, **labels) == expected

        await eventually(is_so)
