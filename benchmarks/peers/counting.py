"""The work itself, for the peers that take a batch at a time."""

from benchmarks.peers.job import answer

Identity = tuple[str, str]


def identities(commands: list[dict]) -> list[Identity]:
    return [(command["session_id"], command["command_id"]) for command in commands]


def count(batch: list[Identity], seen: dict[Identity, int], counters: dict[str, int]) -> list[dict]:
    """Answer each command, adding the new ones to `seen` and `counters`."""
    answers = []
    for identity in batch:
        session_id, command_id = identity
        result = seen.get(identity)
        duplicate = result is not None
        if not duplicate:
            result = seen[identity] = counters[session_id] = counters.get(session_id, 0) + 1
        answers.append(answer(session_id, command_id, result, duplicate))
    return answers
