import pytest


@pytest.fixture
def write(tmp_path):
    def write(text, name="classes.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write
