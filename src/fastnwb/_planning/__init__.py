"""From a normal form, a layout and the costs to a plan. No I/O."""
