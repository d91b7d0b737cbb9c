"""Traces, and the stages that call a function on each."""
