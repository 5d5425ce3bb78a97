"""python predict_with_onnx.py EXPORTED_FOLDER PHOTO... It needs only onnxruntime and Pillow."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(Path(sys.argv[1], "model.onnx"))
classes = Path(sys.argv[1], "classes.txt").read_text("utf-8").splitlines()
for path in sys.argv[2:]:
    pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    probabilities, none_of_these = session.run(None, {"photograph": pixels})
    print(path, "none of these" if none_of_these else classes[probabilities.argmax()], probabilities.max(), sep="\t")
