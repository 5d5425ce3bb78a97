"""Devices, the processes under torchrun, and loading ahead of the network."""
