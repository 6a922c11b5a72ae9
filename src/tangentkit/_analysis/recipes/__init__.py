"""Forecasting and choosing among training recipes."""
