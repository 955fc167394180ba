"""The papers, on plain tensors and callables: the loops, guidance, masks, schedules and presets."""
