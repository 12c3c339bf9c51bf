"""Reading anyone's results, and comparing them between platforms and over time."""
