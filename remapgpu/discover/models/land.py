"""The land models, ELM and CTSM, and the coupler."""

from remapgpu.discover.models.table import Conventions

CONVENTIONS = Conventions(model="ELM and CTSM")
