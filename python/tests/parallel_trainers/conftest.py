"""These trainers need a newer Python and torch than the others, and an environment of their own."""

from forked import preload

preload("megatron_on_cpu", "titan_on_cpu")
