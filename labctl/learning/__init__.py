"""The mathematics of both papers, as functions of arrays. Nothing here knows about a bench."""
