"""The ways to compute one layer. `layer.py` has the interface, and `model/network.py` stacks them."""
