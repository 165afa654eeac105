"""Reading one stored array of any format. `reading.py` shows the path that a read takes."""
