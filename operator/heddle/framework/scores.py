"""Arithmetic that score plugins share. Like kube-scheduler's, it rounds down to whole points."""

import numpy as np

from heddle.cluster.arrays import Scores

MAX_SCORE = 100
TIE_BREAK = 1e-10  # a score multiplied by this decides only between nodes that are otherwise equal


def relative_to_best(raw: Scores) -> Scores:
    best = raw.max()
    return np.floor(raw * MAX_SCORE / best) if best else np.zeros(len(raw))
