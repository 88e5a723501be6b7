"""Jobs, from the user's machine to the cluster and back.

`bundle` packs a command with its files, which `mirror` lays out for a solve. `client` sends it by way of `dashboard`.
On the cluster, `entry` runs what the `manifest` says. `results` puts the files that come back in their places.
"""
