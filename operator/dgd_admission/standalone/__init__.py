"""With no other operator: the objects that run a graph, and how they change."""
