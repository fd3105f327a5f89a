"""Offline maps, in the layout that TempestRemap, ESMF and NCO share."""
