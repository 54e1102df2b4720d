"""Fitting the tag towers. Shapes: B pairs in a batch, M negatives, and those of `matchtree.retrieval.tags`."""
