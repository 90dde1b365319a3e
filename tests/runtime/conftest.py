import pytest

from tests.support.stub_card import stub_card
from tilemlir.runtime.cuda_driver import find_card


@pytest.fixture
def stub():
    card = stub_card()
    assert find_card(0).name.startswith("Stub"), "this process has loaded a real driver; run tests/gpu on its own"
    card.reset()
    yield card
    assert card.contexts == [], "a context was left current"
