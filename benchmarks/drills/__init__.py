"""Drills that prove the operating promises, on real processes and on loopback.

Each is a module whose `run(short=False)` returns its figures, or raises AssertionError.
"""

NAMES = ("durability", "bounds", "swaps", "gate", "limits")
