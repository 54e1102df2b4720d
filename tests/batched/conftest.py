import pytest

from matchtree.retrieval import eligibility


@pytest.fixture(autouse=True, scope="module")
def small_sets_are_searched_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eligibility, "SCORE_WHOLE", 5)
        yield
