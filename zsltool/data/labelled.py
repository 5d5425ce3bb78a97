"""Photographs in a folder for each class: what `predict --sort-into` writes, and a person then mends."""

import re
from collections.abc import Sequence
from pathlib import Path

from zsltool.console import say
from zsltool.data.images import images_by_folder, images_under, passed_over
from zsltool.data.problems import short_list
from zsltool.data.record import ImageRef
from zsltool.data.tables import name_key
from zsltool.errors import ZslError

UNSURE, NONE = "_unsure", "_none"
"""The folders of photographs that were given no class."""
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[._ ]|[. ]$')
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|thumbs\.db|desktop\.ini|@eadir", re.IGNORECASE)
_LONGEST_NAME = 120


def folder_names(class_names: Sequence[str]) -> list[str]:
    """A name for each class's folder that any system accepts, and that no other class has."""
    folders, taken = list[str](), set[str]()
    for name in class_names:
        safe = _UNSAFE.sub("-", name.encode()[:_LONGEST_NAME].decode(errors="ignore"))
        safe = folder = f"-{safe}" if _RESERVED.fullmatch(safe) else safe
        while name_key(folder) in taken:
            folder = f"{folder}+" if folder != safe else f"{safe} ({len(folders) + 1})"
        taken.add(name_key(folder))
        folders.append(folder)
    return folders


def read_labelled(folder: Path, class_names: Sequence[str]) -> list[tuple[ImageRef, str]]:
    """Each photograph in `folder/<class>/` with its class: one of `class_names`, or else the folder's own name."""
    if not folder.is_dir():
        raise ZslError(f"{folder} is not a folder. Give one that holds a folder of photographs for each class.")
    classes = {name_key(name): name for name in class_names}
    classes |= {name_key(safe): name for safe, name in zip(folder_names(class_names), class_names, strict=True)}
    by_folder, unsorted, others = images_by_folder(folder)
    unsorted += [f"{place}/{name}" for place in (NONE, UNSURE) for name in by_folder.pop(place, ())]
    found = [
        (ImageRef(folder / place / name), classes.get(name_key(place), place))
        for place, names in by_folder.items()
        for name in names
    ]
    if not found:
        raise ZslError(f"{folder} has no photograph in a class's folder. Put each in {folder / '<class>'}.")
    if unsorted:
        say(f"{folder}: passed over photographs that are in no class's folder: {short_list(unsorted, 3)}.")
    if others:
        say(f"{folder}: {passed_over(others)}")
    return found


def unsorted_photographs(folder: Path) -> list[ImageRef]:
    """Those in the folders for no class."""
    places = [folder / name for name in (UNSURE, NONE) if (folder / name).is_dir()]
    return [ImageRef(place / name) for place in places for name in images_under(place)[0]]
