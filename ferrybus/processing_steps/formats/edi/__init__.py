"""EDIFACT and X12, which share one model of segments and envelopes."""
