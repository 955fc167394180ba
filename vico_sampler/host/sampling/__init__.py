"""One run inside the host: loading, the two velocities, memory, and the hooks."""
