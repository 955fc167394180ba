"""Set-up, demo, benchmark and evaluation. Start them through `python tools/dev.py`."""
