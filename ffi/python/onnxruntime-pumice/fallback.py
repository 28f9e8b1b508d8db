"""Installed as `onnxruntime.py`, and reached only if Python did not read the `.pth` file.

That happens after `pip install --target`, and in a notebook that was running during the install.
"""

import importlib
import sys

importlib.import_module("_onnxruntime_pumice")
del sys.modules["onnxruntime"]
importlib.import_module("onnxruntime")
