"""Host-side work that decides what each tile holds: partitions, row order, local patterns and level schedules."""
