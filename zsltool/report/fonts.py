"""Drawing names in scripts that matplotlib's own font lacks, with whatever fonts the system has."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


@cache
def _system_fonts() -> list[str]:
    """Plain sans-serif ones first. The files are listed afresh, since matplotlib never notices a new font."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = path.lower()
        return any(style in name for style in ("bold", "italic", "oblique", "light", "thin")), "sans" not in name, name

    return sorted((path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower()), key=rank)


@cache
def _family_of(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name


_families: dict[str, str] = {}
"""The files that have served so far, which are tried first, and their families."""


@cache
def _family_with(letter: str) -> str | None:
    for path in (*_families, *_system_fonts()):
        with suppress(OSError, RuntimeError, NotImplementedError):  # A damaged font, or one of bitmaps.
            if FT2Font(path).get_char_index(ord(letter)):
                return _families.setdefault(path, _family_of(path))
    return None


def add_fallback_fonts(figure: Figure) -> None:
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        lacking = [letter for letter in text.get_text() if letter.isprintable() and not own.get_char_index(ord(letter))]
        if families := dict.fromkeys(filter(None, map(_family_with, lacking))):
            # Only the plain weight of these fonts is loaded.
            text.set(fontfamily=[*text.get_fontfamily(), *families], fontweight="normal")
