"""One module for each way of reading.

Each has ``read``, which fills an array that has the dataset's axes, and ``predict``, which does
not. Both return how many reads of storage that takes, and how many bytes they bring.
"""

from typing import TypeAlias

Tally: TypeAlias = tuple[int, int]
