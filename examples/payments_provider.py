"""A flaky payment provider for payments.py. The card's name chooses what goes wrong."""

from aiohttp import web


class Provider:
    def __init__(self) -> None:
        self.charges: list[dict] = []
        self.seen: set[str] = set()
        self.voided: set[str] = set()
        self.web = web.Application()
        self.web.router.add_post("/charges", self.charge)
        self.web.router.add_post("/charges/{key}/find-or-void", self.find_or_void)

    async def charge(self, request: web.Request) -> web.Response:
        call = await request.json()
        key, card = call["key"], call["card"]
        is_first = key not in self.seen
        self.seen.add(key)
        if key in self.voided:
            raise web.HTTPConflict
        if card == "declined":
            raise web.HTTPPaymentRequired
        if card == "busy" and is_first:
            raise web.HTTPTooManyRequests
        if card == "fails-before":
            raise web.HTTPBadGateway
        self.charges.append(call | {"receipt": f"receipt-{len(self.charges) + 1}"})
        print("Charged:", self.charges[-1], flush=True)
        if card == "fails-after":
            raise web.HTTPBadGateway
        return web.json_response(self.charges[-1])

    async def find_or_void(self, request: web.Request) -> web.Response:
        key = request.match_info["key"]
        self.voided.add(key)
        return web.json_response(next((made for made in self.charges if made["key"] == key), {"receipt": None}))


if __name__ == "__main__":
    web.run_app(Provider().web, host="127.0.0.1", port=8099)
