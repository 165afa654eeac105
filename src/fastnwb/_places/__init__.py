"""An earlier name of `fastnwb._reopening`, which pickles that users have stored still use."""
