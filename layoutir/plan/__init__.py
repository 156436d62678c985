"""Plans: a chain's Access laid over real strides, as a few boxes that tile the output."""

from layoutir.plan.boxes import Axis, Box, Plan
from layoutir.plan.planner import make_plan
from layoutir.plan.verify import verify_plan

__all__ = ["Axis", "Box", "Plan", "make_plan", "verify_plan"]
