"""One module per page, each with `show_page(run, provenance)`. Streamlit would auto-run a directory named `pages`."""
