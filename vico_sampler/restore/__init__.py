"""From a model's picture back to the photograph: aligning, finding the change, stitching. Needs no model."""
