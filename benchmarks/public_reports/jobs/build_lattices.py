"""Each site of a lattice refers to the lattice, which keeps the sites in an array of objects."""

import numpy as np
from pacing import steps


class Site:
    def __init__(self, lattice):
        self.lattice = lattice


class Lattice:
    def __init__(self, side):
        self.sites = np.empty((side, side), dtype=object)
        for place in np.ndindex(side, side):
            self.sites[place] = Site(self)  # LEAK


for _step in steps(0.05):
    Lattice(30)
