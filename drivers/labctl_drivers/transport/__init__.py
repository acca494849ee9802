"""Bytes to and from instruments: ports carry them, links frame them and keep in step."""
