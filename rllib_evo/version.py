"""Imports nothing, so that a cluster's nodes can be asked for it quickly."""

VERSION = "0.2.0"
