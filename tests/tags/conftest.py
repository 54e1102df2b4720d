import pytest

from matchtree_trainer.tags.fit import TagOptions, fit_tags
from matchtree_trainer.tags.profiles import item_profiles
from tests.tags.planted import planted_events


@pytest.fixture(scope="session")
def tag_fit():
    return fit_tags(planted_events(), [], TagOptions())


@pytest.fixture(scope="session")
def tagged_catalogue():
    return item_profiles(planted_events(), [])
