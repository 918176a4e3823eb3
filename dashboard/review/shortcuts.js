// Streamlit ignores shortcuts while the slider or the table has the focus, although neither takes letters.
window.forwardShortcut ??= (event) => {
  if (/^[a-z]$/i.test(event.key) && event.target.closest("[data-testid=stSlider], [data-testid=stDataFrame]")) {
    event.stopPropagation();
    event.target.blur();
    document.body.dispatchEvent(new KeyboardEvent("keydown", event));
  }
};
window.addEventListener("keydown", window.forwardShortcut, true);
