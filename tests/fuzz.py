"""Mangles constraints at random. The parser must read each or refuse it cleanly. Usage: python -m tests.fuzz SECONDS"""

import random
import re
import sys
import time

from heddle.api.constraint_fields import OUTLINE
from heddle.match import language
from heddle.match.expr import ALWAYS

SEEDS = [
    "zk(3),NOTIN,NODE,zk:hbase(5),IN,RACK,zk:spark(7)",
    "AND(python!=3:OR(java=1.8,11:cuda>=12.1):cardinality,example.com/row,app-id/x/db,all/web,0,4)",
    "a(1), or( in , zone , not-self/b : x<2 )",
]
PIECES = [
    *"(),:=!<>/ .-_0\t\n\0",
    "AND(",
    "or(",
    "IN",
    "node",
    "cardinality",
    "9" * 30,
    "x" * 70,
    "(" * 40,
    "AND(" * 900,
    "\N{SNOWMAN}",
    "\xa0",
    "\x1c",
]


def mangled(rng):
    text = rng.choice(SEEDS)
    for _ in range(rng.randint(0, 4)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 0, 1, 1, 5, 20])
        text = text[:start] + rng.choice(["", rng.choice(PIECES), rng.choice(SEEDS)[start:end]]) + text[end:]
    return text


def accepts(text):
    try:
        spec = language.parse(text)
    except language.ConstraintError as error:
        assert str(error).startswith("at character ")  # noqa: PT017
        return False
    assert re.match(OUTLINE, text, re.ASCII), f"the API server would refuse {text!r}"
    for entry in spec:
        assert entry.expr == ALWAYS or language.parse(language.show(entry.expr))[0].expr == entry.expr
    return True


if __name__ == "__main__":
    source, deadline, outcomes = random.Random(), time.monotonic() + float(sys.argv[1]), [0, 0]
    while time.monotonic() < deadline:
        outcomes[accepts(mangled(source))] += 1
    print(f"{outcomes[1]} read, {outcomes[0]} refused cleanly")
