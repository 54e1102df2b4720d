"""The third stage: searches among the eligible items until the page is full, so no list breaks a filter."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from matchtree_core.indexes import Indexes
from matchtree_core.pipeline.encoding import Encoded, for_exploring
from matchtree_core.pipeline.lookup import Request
from matchtree_core.pipeline.page import Page, Reservation
from matchtree_core.pipeline.rescoring import CANDIDATES
from matchtree_core.pipeline.rules.impressions import Explore
from matchtree_core.search.plain import Found
from matchtree_core.search.top_k import Search

RESCORER = "rescorer"
_MOST_AT_ONCE = 16_384


class SearchPass(NamedTuple):
    """One search, and what became of its items."""

    encoded: Encoded
    search: Search
    reorderings: dict[str, Found]
    """What the re-scorer and then each rule made of them, best first, if it changed anything."""
    taken: Found


class Retrieval:
    """Fills one request's page from its encodings, each in turn."""

    def __init__(self, request: Request, indexes: Indexes, encodings: Sequence[Encoded]) -> None:
        self.encodings = encodings
        self.page = Page(request, indexes, encodings[-1].filters.eligibility(request.filters))
        self.passes: list[SearchPass] = []
        self.explorations: list[SearchPass] = []
        """Those for the places of `explore`, which are not among the `passes`."""

    @property
    def explored(self) -> list[int]:
        return [item for each in self.explorations for item in each.taken.items.tolist()]

    def searches(self) -> Iterator[Search]:
        """Yields each search that the page needs, which the caller runs before it asks for the next."""
        page = self.page
        explore = next((rule for rule in page.rules if isinstance(rule, Explore)), None)
        if explore and (places := explore.places(page)):
            first = self.encodings[0]  # A later one only pads the list, as with items that match no word.
            page.room -= len(places)
            yield from self._filling([first], self.passes)
            has_more = not page.room
            page.room += len(places)
            if has_more:
                page.is_exploring = True
                yield from self._filling(
                    [for_exploring(page.request, first, page.indexes)], self.explorations
                )
                page.is_exploring = False
                page.reservations += map(Reservation, repeat(explore), self.explored, places)
        yield from self._filling(self.encodings, self.passes)

    def _filling(self, encodings: Sequence[Encoded], passes: list[SearchPass]) -> Iterator[Search]:
        """Usually one search will do. Each further one leaves out what can no longer fit, and goes wider."""
        page = self.page
        request = page.request
        for encoded in encodings:
            is_last = encoded.filters is self.encodings[-1].filters
            eligibility = page.eligibility if is_last else encoded.filters.eligibility(request.filters)
            page.temperature = encoded.temperature
            page.tastes = encoded.tastes
            count = page.shortlist
            if encoded.rescoring:  # A narrow beam of the operator's own gives the re-scorer fewer.
                count = max(count, min(CANDIDATES, 2 * (request.beam or CANDIDATES)))
            while page.room:
                if len(barred := page.bar()):
                    eligibility = eligibility.without(barred)
                beam = request.beam_for(count, encoded.scoring.beam)
                search = Search(
                    encoded.scoring, eligibility, beam, count, needs_beams=bool(request.query.why_not)
                )
                yield search
                passes.append(self._take(encoded, search))
                if len(search.found.items) == search.eligibility.count:
                    break
                count = min(2 * count, _MOST_AT_ONCE)

    def _take(self, encoded: Encoded, search: Search) -> SearchPass:
        for rule in self.page.rules:
            if raised := rule.raised(self.page):
                search.include(raised)
        found = search.found
        reorderings = {}
        if encoded.rescoring and len(found.items):
            found = reorderings[RESCORER] = encoded.rescoring.apply(search)
        for rule in self.page.rules:
            reordered = rule.reorder(self.page, found)
            if reordered is not found:
                found = reorderings[rule.name] = reordered
        return SearchPass(encoded, search, reorderings, self.page.take(found))
