"""From a graph to kernel calls, packed weights and a memory plan."""
