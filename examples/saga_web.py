"""The shop's front end. It changes orders by sending commands, and reads them from the journal."""

from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse

from examples.saga import Name, Order, Parcel
from onceward import CallError, Client, Reader, RefusedError, RejectedError

client: Client
reader: Reader


@asynccontextmanager
async def lifespan(api: FastAPI):
    global client, reader
    # Both take their addresses from ONCEWARD_BOOTSTRAP and ONCEWARD_JOURNAL.
    async with Client("orders") as client, Reader("orders") as reader:
        yield


api = FastAPI(lifespan=lifespan)


@api.put("/orders/{order_id}", status_code=202)
async def place(order_id: Name, order: Order) -> dict:
    # The command id is fixed, so the caller may repeat this request as often as it likes.
    await client.call(order_id, "reserve", order, command_id="reserve")
    return await status(order_id)


@api.put("/orders/{order_id}/parcel")
async def ship(order_id: Name, parcel: Parcel) -> dict:
    # A refusal is final for its command id, so a parcel that comes too early must not use one up.
    if (await status(order_id))["step"] == "reserved":
        raise HTTPException(409, "The order is not paid yet.")
    await client.call(order_id, "ship", parcel, command_id="ship")
    return await status(order_id)


@api.get("/orders/{order_id}")
async def status(order_id: Name) -> dict:
    if order := await reader.state(order_id):
        return {"step": order["step"], "reason": order.get("reason")}
    if (reserve := await reader.command(order_id, "reserve")) and reserve.disposition_kind == "refused":
        return {"step": "refused", "reason": reserve.error["message"]}
    raise HTTPException(404, "There is no such order yet.")


@api.exception_handler(CallError)
async def explain(request: Request, error: CallError) -> JSONResponse:
    # Anything else has no verdict yet, and repeating the request is safe.
    status_code = 409 if isinstance(error, RefusedError | RejectedError) else 503
    return JSONResponse({"code": error.code, "detail": str(error)}, status_code)
