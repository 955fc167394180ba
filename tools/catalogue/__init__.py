"""`python tools/catalogue`: many edits on a running ComfyUI. It imports no torch, ComfyUI or pack."""
