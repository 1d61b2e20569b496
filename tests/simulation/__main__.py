"""make simulation: plays one seed after another for a while.

Arguments: the seconds, the first seed, and optionally --promises or --busy for just that kind of cluster, and
--trust-caches, which plays three times as many seeds.
"""

import itertools
import logging
import sys
import time
from collections import Counter

import structlog

from heddle.model.caches import verifying_hits
from tests.simulation import scenario as busy
from tests.simulation.promises import scenario as promises

seconds, first = float(sys.argv[1]), int(sys.argv[2])
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
# A small cluster is played in a twentieth of the time.
kinds = [busy] if "--busy" in sys.argv else [promises] if "--promises" in sys.argv else [busy, *[promises] * 19]
until, seen, failed = time.monotonic() + seconds, Counter(), []
for seed in itertools.count(first):
    try:
        with verifying_hits("--trust-caches" not in sys.argv):
            scenario = kinds[seed % len(kinds)].Scenario(seed).play()
        seen.update(scenario.seen | Counter(seeds=1))
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        failed.append(seed)
        print(f"seed {seed}: {type(error).__name__}: {str(error)[:1500]}", flush=True)
    if time.monotonic() > until:
        break
del seen["longest backlog"]
print(f"Seeds {first} to {seed}: {dict(seen)}. Failed: {failed or 'none'}.")
sys.exit(bool(failed))
