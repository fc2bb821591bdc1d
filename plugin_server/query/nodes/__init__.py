"""The typed query: what to find or to measure, whichever words asked for it.

A query is a tree of frozen values. Lengths are in µm, and shares run from 0 to 1.
"""

# ruff: noqa: F403
from plugin_server.query.nodes.quantities import *
from plugin_server.query.nodes.queries import *
from plugin_server.query.nodes.targets import *
from plugin_server.query.nodes.tree import *
