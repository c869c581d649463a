"""Several workers, a broker and a journal on one virtual clock, with faults that a seed decides."""
