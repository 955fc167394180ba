"""What VicoEdit does: a request, its recipes, their passes through the models, and the report."""
