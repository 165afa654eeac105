"""Reading hdmf's tables and their columns.

A function whose first parameter is ``original`` is a patch. It is named after the class and the
method that it replaces, and calls that method for data that fastnwb has not adopted. The list in
`fastnwb._plugin.patches` installs them. A column or a table is *fast* if its data was adopted.

Classes are imported from ``hdmf.common.table``, since mypy takes those of ``hdmf.common`` for Any.
"""
