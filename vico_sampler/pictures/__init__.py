"""From the user's pictures to the model's and back. Inside, a picture is [1, channels, height, width] in [0, 1]."""
