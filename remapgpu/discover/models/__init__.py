"""The names that each model gives its variables and axes, as one table for each model.

Files rarely say which model wrote them, so all the tables apply to every file. To teach the package a new name, add
it to the table of the model that writes it.
"""

from remapgpu.discover.models import cam, cf, clima, coupler, e3sm, eamxx, land

TABLES = (
    cf.CONVENTIONS,
    cam.CONVENTIONS,
    e3sm.CONVENTIONS,
    eamxx.CONVENTIONS,
    land.CONVENTIONS,
    coupler.CONVENTIONS,
    clima.CONVENTIONS,
)
