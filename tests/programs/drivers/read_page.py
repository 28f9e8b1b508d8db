"""RapidOCR reads a picture, with the three models of its wheel. Usage: read_page.py PICTURE."""

import json
import sys

from rapidocr import RapidOCR

read = RapidOCR()(sys.argv[1])
print(json.dumps({"lines": read.txts, "boxes": read.boxes.tolist(), "scores": read.scores}))
