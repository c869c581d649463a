"""Which systems do the same work as each kind of handler, and the goal against each."""

from dataclasses import dataclass

from benchmarks.peers import registry as peers

JOURNAL_BYTES_GOAL = 250
WAL_BYTES_GOAL = 350


@dataclass(frozen=True)
class Rival:
    """`commands` is timed for 5 to 10 s on two cores. `goal` is our rate over its own."""

    peer: peers.Peer
    commands: int
    goal: float | None = None


@dataclass(frozen=True)
class Comparison:
    """Both builds get the same `commands`, since the bytes that each takes depend on their number."""

    work: str
    guarantee: str
    commands: int
    goal_against_release: float
    rivals: tuple[Rival, ...]
    wal_bytes_goal: int | None = WAL_BYTES_GOAL


COMPARISONS = {
    "state": Comparison(
        work="add one to the session's counter, and answer",
        guarantee="State and answer commit once, under a fence",
        commands=800_000,
        goal_against_release=1.8,
        rivals=(
            Rival(peers.FASTSTREAM_BATCHES, 700_000, goal=1.2),
            Rival(peers.QUIX, 300_000, goal=2.5),
            Rival(peers.KAFKA_STREAMS, 2_000_000, goal=0.8),
            Rival(peers.RESTATE, 20_000, goal=40),
        ),
    ),
    "at_most_once": Comparison(
        work="the same, with a durable record before each effect",
        guarantee="Recorded before it runs; never runs again after a crash",
        commands=400_000,
        goal_against_release=1.5,
        rivals=(Rival(peers.DBOS, 3_000, goal=110),),
    ),
    "transaction": Comparison(
        work="the same as state, and insert a row",
        guarantee="Row, state and answer commit once, under a fence",
        commands=60_000,
        goal_against_release=2.5,
        rivals=(
            Rival(peers.FASTSTREAM_TRANSACTIONS, 30_000, goal=1.5),
            Rival(peers.FASTSTREAM_STATEMENTS, 45_000),
            Rival(peers.FASTSTREAM_COPY, 400_000),
        ),
        # The handler's own row is in the WAL too.
        wal_bytes_goal=None,
    ),
}
