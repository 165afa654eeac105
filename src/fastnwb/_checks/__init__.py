"""How fastnwb checks, as it runs, that the installed hdmf and pynwb behave as it expects."""
