"""How long to wait before trying again."""

import tenacity


def backoff_seconds(tries: int, first: float, longest: float) -> float:
    """The wait after so many tries: doubling from `first`, with jitter, up to `longest`."""
    state = tenacity.RetryCallState(tenacity.AsyncRetrying(), None, (), {})
    state.attempt_number = tries
    ceiling = tenacity.wait_exponential(first, max=longest)(state)
    return tenacity.wait_random(ceiling * 0.75, ceiling)(state)
