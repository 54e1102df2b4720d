"""Turns the event log into validated, published models."""
