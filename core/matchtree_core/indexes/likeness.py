"""How alike items are by what the shop says of them: their categories and the words of their titles.

Vectors alone do not find substitutes: they are close for whatever the same users choose, as bananas and milk.
"""

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.catalogue.columns import Facet, SparseVector
from matchtree_core.models.arrays import Floats, Ints, best
from matchtree_core.search.plain import Found, summed

ALIKE_SCORED = 512
_CATEGORIES = 1.0
_TITLES = 0.5
"""These two weigh the cosines, against 1 for that of the model's vectors."""
_MEMBERS_READ = 8192
_MOST_GIVEN = 3
"""So many members are read for each given item, of up to this many."""
_POPULARITY = 0.01


class Likeness:
    """How like some given items the others are."""

    def __init__(self, catalogue: Catalogue, given: Ints) -> None:
        self._catalogue = catalogue
        self._categories = catalogue.categories.mean_vector(given)
        self._titles = catalogue.titles.mean_vector(given)
        self._members_read = _MEMBERS_READ * min(len(given), _MOST_GIVEN)

    def of(self, items: Ints) -> Floats:
        """Returns (M,) each item's likeness. With no name in common that is 0."""
        by_categories = self._catalogue.categories.cosines(self._categories, items)
        return _CATEGORIES * by_categories + _TITLES * self.by_title(items)

    def by_title(self, items: Ints) -> Floats:
        return self._catalogue.titles.cosines(self._titles, items)

    def most_alike(self) -> Ints:
        """Returns up to `ALIKE_SCORED` items, ascending, that share the most of the rarer names."""
        items, shares = self.sharing_names()
        popularity = self._catalogue.activity.popularity[items]
        return items[np.sort(best(shares + _POPULARITY * popularity, ALIKE_SCORED))]

    def sharing_names(self) -> Found:
        """Returns the items, ascending, that carry the rarer names, with about their likeness."""
        by_categories = _sharing(
            self._catalogue.categories, self._categories, _CATEGORIES, self._members_read
        )
        return summed(
            [by_categories, _sharing(self._catalogue.titles, self._titles, _TITLES, self._members_read)]
        )


def _sharing(facet: Facet, vector: SparseVector, weight: float, most: int) -> Found:
    """Lists the items that carry each of the rarest names, each time with that name's share of `weight`."""
    names, values = vector
    shares = values * facet.idf[names]
    sizes = facet.members.lengths_of(names)
    rarest = sizes.argsort(kind="stable")
    rarest = rarest[sizes[rarest].cumsum() <= most]
    members = facet.members.take(names[rarest])
    return Found(members.values, (weight * shares[rarest] / shares.sum()).repeat(members.lengths))
