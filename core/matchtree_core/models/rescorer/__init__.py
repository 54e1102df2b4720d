"""A small network that corrects the scores of the few hundred items that the search found."""
