"""What differs between models, and how words and pictures go through their encoders."""
