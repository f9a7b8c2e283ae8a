"""The data that all other packages share: observations, states, events and their schemas."""
