"""How a patch is installed on hdmf or pynwb, and how fastnwb checks that it suits them."""
