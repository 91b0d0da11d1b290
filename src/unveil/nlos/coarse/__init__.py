"""The coarse reconstruction network (CRN; section 3.1 of the paper)."""
