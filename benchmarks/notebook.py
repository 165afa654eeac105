"""A first look at a session, as a notebook has it. Run by scripts.py: notebook.py FILE"""

import sys

import numpy as np
import pandas as pd
from pynwb import NWBHDF5IO

io = NWBHDF5IO(sys.argv[1], "r")
nwb = io.read()
print(nwb.session_description, sorted(nwb.acquisition))

# Which units are good, and where are they?
units = nwb.units.to_dataframe()
good = units[units.quality == "good"]
depths = pd.Series([sites.y.mean() for sites in good.electrodes], good.index)
print(depths.describe())

# The correct trials of the first 300, and their licks.
correct = [i for i in range(300) if nwb.trials["correct"][i]]
onsets = np.array([nwb.trials[i, "start_time"] for i in correct])
print(np.mean([len(nwb.trials["lick_positions"][i]) for i in correct]))

# Spikes around those trials, for the 20 most shallow units.
edges = np.linspace(-0.5, 1.5, 21)
for unit in depths.nsmallest(20).index:
    spikes = nwb.units.get_unit_spike_times(unit)
    print(unit, sum(np.histogram(spikes - onset, edges)[0] for onset in onsets))

# The mean response of one channel.
lfp = nwb.acquisition["lfp"]
firsts = [int(onset * lfp.rate) for onset in onsets if onset < 590]
print(np.mean([lfp.data[first : first + 500, 7] for first in firsts], axis=0)[::50])
io.close()
