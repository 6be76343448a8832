import pytest

from tests.data.support import sequences_of


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


@pytest.fixture
def read(saved):
    return lambda content, **settings: sequences_of(saved(content), **settings)
