"""Stand in for your photographs: make my_shapes/ with the table beside this file and a folder for each class."""

import shutil
from pathlib import Path

from zsltool.data.shapes import draw_shapes

folder = Path("my_shapes")
draw_shapes(folder, images_per_class=10)
(folder / "images.csv").unlink()
shutil.copy(Path(__file__).with_name("classes.csv"), folder)

# Two classes are in the table and have no image, and two are not yet in the table.
for name in ("striped_blue_circle", "dotted_green_circle", "plain_blue_triangle", "dotted_red_triangle"):
    shutil.rmtree(Path("new_photos", name), ignore_errors=True)
    shutil.move(folder / "images" / name, Path("new_photos", name))
