"""The targeting API: candidates from the active model and the live catalogue."""
