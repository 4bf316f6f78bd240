"""A simulation of the core alone, in which a plain model judges every lease that is made under options."""
