"""What earlier attempts at an `idempotent` call have sent with no id of their own, so that a rerun repeats none."""

from collections import defaultdict, deque
from hashlib import blake2s

from onceward_contracts import jsontext
from onceward_contracts.records import Pending, pack, unpack
from onceward_contracts.session import Changes, Session

from ..api.context import FollowUp
from .records import SENT

Likeness = tuple[str, bytes]


def likeness(follow_up: FollowUp) -> Likeness:
    """Its kind, and a digest of all else that its sender chose. A deadline or a pin may differ between attempts."""
    record = jsontext.parse_digits(follow_up.raw) | {"command_id": None, "start_by": None, "lease_epoch": None}
    content = jsontext.canonical([record, str(follow_up.delay)])
    return follow_up.command.kind, blake2s(content, digest_size=16).digest()


def note(changes: Changes, command_id: str, sent: Likeness) -> None:
    changes.pending[SENT, command_id] = Pending(SENT, command_id, pack(sent), None)


def likeness_of(item: Pending) -> Likeness:
    return unpack(item.body, tuple[str, bytes])


class EarlierSends:
    """Those that this attempt has yet to repeat. Their ids are `stem` and a number."""

    def __init__(self, session: Session, stem: str) -> None:
        noted = {int(key[len(stem) :]): item for key, item in session.pending_of(SENT).items() if key.startswith(stem)}
        self.last_number = max(noted, default=0)
        self._ids: dict[Likeness, deque[str]] = defaultdict(deque)
        self._counts: dict[str, int] = defaultdict(int)
        for _, item in sorted(noted.items()):
            sent = likeness_of(item)
            self._ids[sent].append(item.key)
            self._counts[sent[0]] += 1

    def repeat(self, sent: Likeness) -> str | None:
        """The id of an earlier send just like this one, which now counts as repeated."""
        if not (ids := self._ids.get(sent)):
            return None
        self._counts[sent[0]] -= 1
        return ids.popleft()

    def has_left(self, kind: str) -> bool:
        return bool(self._counts.get(kind))
