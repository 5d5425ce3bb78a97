"""The same from Python, after make_folder.py: python run.py [BACKBONE [WEIGHTS]]"""

import sys
from pathlib import Path

import zsltool

choices = dict(zip(("backbone", "weights"), sys.argv[1:] or ["vit_small_patch14_dinov2"], strict=False))
print("Problems:", zsltool.check("my_shapes")["problems"])
zsltool.extract("my_shapes", **choices)
run = zsltool.train_head(method="prototype")
result = zsltool.evaluate(run)
print(f"H {result['harmonic']:.1f}, measured on {result['measured_on']} classes")

classifier = zsltool.load(run).add_classes(Path(__file__).with_name("more_classes.csv"))
for item in classifier.predict("new_photos", top=1):
    best = item["predictions"][0]
    print(item["image"], "→", best["class"], "because of", ", ".join(best["attributes"]))
