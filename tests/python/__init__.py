"""Tests of the Python package, most of them against ONNX Runtime's. `.ci/python` runs them."""
