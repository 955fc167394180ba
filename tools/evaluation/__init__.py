"""`python tools/dev.py evaluate`: the paper's tables, from the real nodes."""
