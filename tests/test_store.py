import pytest

from lpslib.store import write_atomically


def test_a_failed_write_preserves_the_existing_file(tmp_path):
    def write_partially():
        with write_atomically(tmp_path / "output.txt") as temporary_path:
            temporary_path.write_text("partial")
            raise OSError("disk full")

    (tmp_path / "output.txt").write_text("complete")
    with pytest.raises(OSError, match="disk full"):
        write_partially()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["complete"]
