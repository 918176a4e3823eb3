"""Each benchmark times the product and its baseline side by side: `python -m benchmarks NAME`."""
