"""Models and search as plain computation: no Redis, no HTTP."""
