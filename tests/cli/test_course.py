"""`lps course`, and what a wheel must carry for it and for the pretrained agents."""

import re
import tomllib

from paths import ROOT


def test_course_has_every_chapter_and_every_file_that_they_link_to(lps, tmp_path):
    assert lps("course", tmp_path)[0] == 0
    chapters = sorted(tmp_path.glob("notebooks/*.ipynb"))
    assert [path.name for path in chapters] == sorted(
        p.name for p in ROOT.glob("notebooks/*.ipynb")
    )
    links = {
        link for path in chapters for link in re.findall(r"\]\((\.\./[^)#]+)", path.read_text())
    }
    assert links
    assert [link for link in links if not (tmp_path / "notebooks" / link).exists()] == []


def test_course_keeps_a_students_edits_and_restores_missing_files(lps, tmp_path):
    lps("course", tmp_path)
    edited, deleted = sorted(tmp_path.glob("notebooks/*.ipynb"))[:2]
    edited.write_text("my answers")
    deleted.unlink()
    assert "Wrote 1 files" in lps("course", tmp_path)[1]
    assert (edited.read_text(), deleted.exists()) == ("my answers", True)
    assert "is a file" in lps("course", edited)[2]


def test_wheel_maps_all_that_the_course_copies_into_the_package():
    from lpslib.cli.course import COURSE_PATTERNS

    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    sources = wheel["targets"]["wheel"]["sources"]
    for name in {pattern.split("/")[0] for pattern in COURSE_PATTERNS}:
        assert sources[name] == f"lpslib/resources/{name}"
        assert name in wheel["targets"]["wheel"]["only-include"]
