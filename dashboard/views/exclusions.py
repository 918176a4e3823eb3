"""The list of the classes that some cells do not score, which three pages show."""

import streamlit as st

from dashboard.components import open_section, show_caption
from dashboard.loading import load_clip_exclusions
from fsl.runs import Run


def show_exclusions(run: Run) -> None:
    """Name the classes that have too few annotations for some cells of `run`, if there are any."""
    with open_section():
        if messages := load_clip_exclusions(run):
            with st.expander("Some support sets exclude classes, so their means are over different classes"):
                for message in messages:
                    show_caption(message)
