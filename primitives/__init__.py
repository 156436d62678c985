"""Scheduling primitives and Relax passes belong on this floor. It has none yet."""
