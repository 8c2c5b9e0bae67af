"""The checks of `uw-enhance doctor`."""
