"""What the narrow types cost in accuracy and gain in speed. See docs/performance.md."""
