"""How the blocks of an exchange get from group to group.

`plans` says which way each block goes, and `relays` which messages pass between nodes. `actions` turns a group's share
of a plan into work for its backend. Groups on one node meet in `mailboxes`. Leaders of nodes talk through a
`transport`: over `sockets` that `linking` has connected, or else as `actor_messages`.
"""
