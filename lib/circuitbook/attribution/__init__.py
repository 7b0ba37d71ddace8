"""Scoring edges. Each method has a file: `peap.py` and `fingerprint.py`."""
