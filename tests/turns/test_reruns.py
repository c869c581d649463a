"""A rerun of an `idempotent` turn applies no send twice, in whatever order its sends come."""

import asyncio
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from onceward import App
from onceward.testing import Harness


async def rerun(*attempts):
    """Each attempt makes its sends, and all but the last then die. Gives what was applied, and the dead letters."""
    app, applied = App("desk"), []

    @app.turn(effects="idempotent")
    async def reply(turn):
        for kind, payload, *options in attempts[turn.attempt - 1]:
            turn.send(kind, payload, **dict(*options))
            await asyncio.sleep(0.1)
        await asyncio.sleep(600 if turn.attempt < len(attempts) else 0)

    for kind in ("refund", "note"):
        app.command(kind)(lambda ctx, payload, kind=kind: applied.append((kind, payload)))

    async with Harness(app) as worker:
        await worker.input("s", "Refund order 7")
        for _ in attempts[1:]:
            await worker.advance(5)
            await worker.crash()
            await worker.restart()
        await worker.advance(100)
        assert worker.events()[-1].name == "turn_completed"
        assert await worker.journal.driver.query("SELECT kind FROM journal.pending") == []
        return applied, [dict(letter.headers)["onceward-code"].decode() for letter in worker.dead_letters()]


SENDS = st.lists(st.tuples(st.sampled_from(["refund", "note"]), st.integers(0, 2)), max_size=6)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(SENDS, st.data())
def test_in_any_order_and_cut_short_anywhere(sends, data):
    was_abandoned = [data.draw(st.permutations(sends))[: data.draw(st.integers(0, 6))] for _ in range(2)]
    applied, letters = asyncio.run(rerun(*was_abandoned, data.draw(st.permutations(sends))))
    assert (Counter(applied), letters) == (Counter(sends), [])


async def test_a_send_in_other_words_is_dead_lettered_and_the_rest_go_on():
    first, reworded = ("refund", {"why": "late"}), ("refund", {"why": "it came late"})
    assert await rerun([first], [("note", 1), reworded]) == ([first, ("note", 1)], ["UNMATCHED_SEND"])


async def test_a_send_to_another_session_is_no_way_round():
    attempts = [[("refund", 1, {"session_id": name})] for name in ("drawn-1", "drawn-2")]
    assert await rerun(*attempts) == ([("refund", 1)], ["UNMATCHED_SEND"])


async def test_a_chosen_id_decides_alone():
    def refund(order, cents):
        return "refund", cents, {"command_id": f"refund-{order}"}

    applied, letters = await rerun([refund(7, 40)], [refund(8, 50), refund(7, 41)])
    assert (applied, letters) == ([("refund", 40), ("refund", 50)], ["MAPPING_CONFLICT"])


async def test_a_timer_that_is_set_again_fires_once():
    timer = ("note", 1, {"delay": 60})
    assert await rerun([timer], [("refund", 2), timer]) == ([("refund", 2), ("note", 1)], [])


async def test_sends_that_differ_only_in_metadata_or_delay_are_different_sends():
    for seventh, eighth in (({"metadata": {"order": "7"}}, {"metadata": {"order": "8"}}), ({"delay": 1}, {"delay": 9})):
        assert await rerun([("refund", 1, seventh)], [("refund", 1, eighth)]) == ([("refund", 1)], ["UNMATCHED_SEND"])


async def test_a_send_that_has_waited_goes_before_later_ones():
    a, b, c = (("refund", name) for name in "abc")
    assert await rerun([a], [b, a, c]) == ([a, b, c], [])
