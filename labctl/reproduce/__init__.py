"""The experiments of both papers, in exact arithmetic."""
