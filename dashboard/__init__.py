"""Streamlit pages over finished runs."""
