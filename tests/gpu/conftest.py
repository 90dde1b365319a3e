import pytest

from tilemlir.runtime.cuda_driver import find_card


@pytest.fixture(autouse=True)
def card(request):
    """The first GPU. A test with a `target` runs only if that card can run it."""
    try:
        found = find_card(0)
    except RuntimeError as error:
        pytest.skip(str(error))
    target = request.node.callspec.params.get("target") if hasattr(request.node, "callspec") else None
    if target and not found.runs(target):
        pytest.skip(f"{found} cannot run {target}")
    return found
