"""What Heddle decided for a pod. It is stored with the binding, so that pods alone rebuild every account."""

from functools import lru_cache

import msgspec

from heddle.model.wire import SHARING, Record


class Decision(Record, frozen=True, cache_hash=True):
    v: int  # the format's version
    partition: str = ""  # the one that the pod asked for; empty where another scheduler placed it
    queue: str = ""  # empty for an exempt pod
    borrowed: bool = False
    app: str = ""  # empty for a pod that is an application by itself
    gang: str = ""
    gang_size: int = 0
    gang_start: int = 0  # the minimum that the gang started with, if that was less
    gang_spare: int = 0  # how many more pods than that the gang had when this one was placed
    protected: bool = False  # it was not preemptible, and so had to fit in its queue's guarantee
    tags: tuple[str, ...] = ()
    app_tags: tuple[str, ...] = ()


@lru_cache(maxsize=SHARING)
def encode_decision(decision: Decision) -> str:
    return msgspec.json.encode(decision).decode()


@lru_cache(maxsize=SHARING)
def decode_decision(text: str) -> Decision | None:
    try:
        return msgspec.json.decode(text, type=Decision)
    except (msgspec.DecodeError, RecursionError):
        return None
