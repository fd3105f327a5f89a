"""The names that each model gives its variables and axes, as one table for each model.

Files rarely say which model wrote them, so all the tables apply to every file. To teach the package a new name, add
it to the table of the model that writes it.
"""

from remapgpu.discover.models import cam, cf, clima, coupler, e3sm, eamxx, land, mpas

TABLES = tuple(model.CONVENTIONS for model in (cf, cam, e3sm, eamxx, land, coupler, clima, mpas))
