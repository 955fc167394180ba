"""`python tools/dev.py bench`: one module for each part."""
