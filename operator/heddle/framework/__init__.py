"""Heddle's public Python API: all that a scheduler plugin needs."""

from heddle.cluster.arrays import Mask, Scores, Slots
from heddle.framework.permit import Wait, WaitingPod
from heddle.framework.plugin import Plugin, Rejections
from heddle.framework.reasons import Change, Reason
from heddle.framework.scores import MAX_SCORE, relative_to_best
from heddle.framework.view import Cycle
from heddle.model.effects import Effect, Patch, Post, Until
from heddle.model.pod import Pod

__all__ = [
    "MAX_SCORE",
    "Change",
    "Cycle",
    "Effect",
    "Mask",
    "Patch",
    "Plugin",
    "Pod",
    "Post",
    "Reason",
    "Rejections",
    "Scores",
    "Slots",
    "Until",
    "Wait",
    "WaitingPod",
    "relative_to_best",
]
