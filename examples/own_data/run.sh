#!/bin/sh
# Own data from start to end. Run it in an empty folder; its arguments go to `zsltool extract`.
set -e
here=$(dirname "$0")
[ $# -gt 0 ] || set -- --backbone vit_small_patch14_dinov2

python "$here/make_folder.py"
zsltool check --dataset my_shapes
zsltool extract --dataset my_shapes "$@"
zsltool train-head --method prototype --name shapes
zsltool predict new_photos --add-classes "$here/more_classes.csv" --top 2 --out predictions.csv
