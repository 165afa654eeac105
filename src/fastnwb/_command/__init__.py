"""The command line: compare fastnwb with stock pynwb on a file."""
