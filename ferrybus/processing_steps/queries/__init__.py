"""Asking a file about its content, for conditions and for the step `extract`."""
