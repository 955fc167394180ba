"""The pack in ComfyUI's real front end, in headless Chromium. Screenshots go to output/screenshots."""
