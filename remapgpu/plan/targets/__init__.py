"""Targets as users give them, and the coordinates that describe them in a result."""

from remapgpu.plan.targets.choice import grid_target, read
from remapgpu.plan.targets.keywords import KEYWORDS, point_target
from remapgpu.plan.targets.labeled import LabeledTarget
from remapgpu.plan.targets.labels import map_target

__all__ = ["KEYWORDS", "LabeledTarget", "grid_target", "map_target", "point_target", "read"]
