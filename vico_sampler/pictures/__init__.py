"""What people give, and what the model is shown of it. Inside, a picture is [1, channels, height, width] in [0, 1]."""
