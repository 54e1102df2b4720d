"""Candidate retrieval by top-k search in a learned tree."""
