import pytest

from tests.operators.models import tiny


@pytest.fixture(scope="session")
def shelf(tmp_path_factory):
    """A folder with one tiny model of each kind. Tests that change a model copy it first."""
    folder = tmp_path_factory.mktemp("models")
    for make in (tiny.causal, tiny.classifier, tiny.embedder):
        make(folder / make.__name__)
    return folder
