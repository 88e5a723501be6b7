"""Jobs: `bundle` packs a command with its files, `client` sends it, and `entry` runs it on the cluster."""
